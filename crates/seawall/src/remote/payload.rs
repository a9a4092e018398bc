//! Large values are compressed in Redis: their length as four big-endian bytes, then an LZ4 block.

use std::borrow::Cow;

use super::header::HEADER_BYTES;

/// Compressing a smaller value costs more time than its bytes save.
const MIN_COMPRESSED_BYTES: usize = 4096;

/// The highest compression ratio that LZ4 can reach.
const MAX_RATIO: usize = 255;

/// Compresses the value after the header in `entry`, if that saves at least an eighth.
pub(super) fn compress_entry(entry: &[u8]) -> Option<Vec<u8>> {
    let value = entry.get(HEADER_BYTES..).filter(|value| value.len() >= MIN_COMPRESSED_BYTES)?;
    let (length, block) = (u32::try_from(value.len()).ok()?, lz4_flex::block::compress(value));
    let is_smaller = block.len() < value.len() / 8 * 7;
    is_smaller.then(|| [&entry[..HEADER_BYTES], &length.to_be_bytes(), &block].concat())
}

/// The encoded value in `entry`. `None` if it is corrupt, or decompresses to over `limit` bytes.
pub(super) fn extract_value(entry: &[u8], compressed: bool, limit: u64) -> Option<Cow<'_, [u8]>> {
    let payload = entry.get(HEADER_BYTES..)?;
    if !compressed {
        return Some(payload.into());
    }
    let (length, block) = payload.split_first_chunk()?;
    let length = u32::from_be_bytes(*length) as usize;
    if length as u64 > limit || length > block.len() * MAX_RATIO {
        return None;
    }
    let value = lz4_flex::block::decompress(block, length).ok()?;
    (value.len() == length).then_some(value.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_entry(value: &[u8]) -> Vec<u8> {
        [&[0; HEADER_BYTES], value].concat()
    }

    #[test]
    fn large_compressible_value_round_trips_within_the_limit() {
        let mut noise = vec![0; 10_000];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        assert!(compress_entry(&build_entry(&noise)).is_none());
        assert!(compress_entry(&build_entry(&[7; 4095])).is_none());
        let compressed = compress_entry(&build_entry(&vec![7; 1 << 20])).unwrap();
        assert_eq!(extract_value(&compressed, true, 1 << 20).unwrap(), vec![7; 1 << 20]);
        assert_eq!(extract_value(&compressed, true, (1 << 20) - 1), None);
    }

    #[test]
    fn corrupt_bytes_never_panic_or_exceed_the_ratio() {
        let mut random = fastrand::Rng::with_seed(2);
        let text = (0..5000).map(|_| b"ab"[random.usize(..9) / 8]).collect::<Vec<_>>();
        let (compressed, mut decoded_count) = (compress_entry(&build_entry(&text)).unwrap(), 0);
        for _ in 0..5000 {
            let mut bytes = compressed.clone();
            for _ in 0..random.usize(1..4) {
                bytes[random.usize(HEADER_BYTES..compressed.len())] = random.u8(..);
            }
            bytes.truncate(random.usize(..4 * compressed.len()));
            if let Some(value) = extract_value(&bytes, true, 1 << 28) {
                assert!(value.len() <= bytes.len() * MAX_RATIO);
                decoded_count += 1;
            }
        }
        assert!((1..5000).contains(&decoded_count));
    }
}
