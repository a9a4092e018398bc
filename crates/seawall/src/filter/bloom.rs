//! A Bloom filter with a fixed layout, because instances share its bytes. For `n` keys and a
//! false-positive rate `p` it has `-n ln p / (ln 2)²` bits, and each key sets `-log2 p` bits.

use std::f64::consts::LN_2;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

pub(super) struct Bloom {
    words: Box<[AtomicU64]>,
    hash_count: u64,
    /// The number of keys that can be added before the false-positive rate is exceeded.
    spare_capacity: u64,
}

impl Bloom {
    fn new(words: Vec<u64>, false_positive_rate: f64, spare_capacity: u64) -> Self {
        let hash_count = -false_positive_rate.log2().round() as u64;
        Self { words: words.into_iter().map(AtomicU64::new).collect(), hash_count, spare_capacity }
    }

    pub fn from_hashes(hashes: &[u64], false_positive_rate: f64) -> Self {
        let spare_capacity = (hashes.len() as u64 / 10).max(1000);
        let capacity = (hashes.len() as u64 + spare_capacity) as f64;
        let bit_count = capacity * -false_positive_rate.ln() / (LN_2 * LN_2);
        let words = vec![0; (bit_count / 64.0).ceil() as usize];
        let mut bloom = Self::new(words, false_positive_rate, spare_capacity);
        for &hash in hashes {
            for (index, mask) in bloom.bit_positions(hash) {
                *bloom.words[index].get_mut() |= mask;
            }
        }
        bloom
    }

    /// `None` if `bytes` has an invalid length.
    pub fn from_bytes(bytes: &[u8], false_positive_rate: f64, spare_capacity: u64) -> Option<Self> {
        let (words @ [_, ..], []) = bytes.as_chunks() else { return None };
        let words = words.iter().copied().map(u64::from_le_bytes).collect();
        Some(Self::new(words, false_positive_rate, spare_capacity))
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.words.iter().flat_map(|word| word.load(Relaxed).to_le_bytes()).collect()
    }

    pub fn size_bytes(&self) -> u64 {
        size_of_val(&*self.words) as u64
    }

    pub fn spare_capacity(&self) -> u64 {
        self.spare_capacity
    }

    /// Returns whether the key was new.
    pub fn insert(&self, hash: u64) -> bool {
        let set_bit =
            |(index, mask): (usize, u64)| !self.words[index].fetch_or(mask, SeqCst) & mask;
        self.bit_positions(hash).map(set_bit).fold(0, |new_bits, bit| new_bits | bit) != 0
    }

    pub fn contains(&self, hash: u64) -> bool {
        self.bit_positions(hash).all(|(index, mask)| self.words[index].load(SeqCst) & mask != 0)
    }

    fn bit_positions(&self, hash: u64) -> impl Iterator<Item = (usize, u64)> + use<> {
        let bit_count = self.words.len() as u128 * 64;
        let stride = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32);
        (0..self.hash_count).map(move |step| {
            let bit = (u128::from(hash.wrapping_add(step.wrapping_mul(stride))) * bit_count) >> 64;
            ((bit / 64) as usize, 1 << (bit % 64))
        })
    }
}

#[cfg(test)]
mod tests {
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    fn hash_keys(keys: std::ops::Range<u32>) -> Vec<u64> {
        keys.map(|key| xxh3_64(format!("row:{key}").as_bytes())).collect()
    }

    #[test]
    fn full_filter_contains_every_key_and_meets_its_false_positive_rate() {
        let bloom = Bloom::from_hashes(&hash_keys(0..100_000), 0.01);
        let bloom = Bloom::from_bytes(&bloom.to_bytes(), 0.01, bloom.spare_capacity).unwrap();
        hash_keys(100_000..110_000).into_iter().for_each(|hash| _ = bloom.insert(hash));
        assert!(hash_keys(0..110_000).into_iter().all(|hash| bloom.contains(hash)));
        let passed = hash_keys(200_000..400_000).into_iter().filter(|&hash| bloom.contains(hash));
        assert!((1500..2200).contains(&passed.count()));
    }

    #[test]
    fn arbitrary_bytes_are_rejected_or_form_a_working_filter() {
        let mut random = fastrand::Rng::with_seed(3);
        for _ in 0..5000 {
            let mut bytes = vec![0; random.usize(..100)];
            random.fill(&mut bytes);
            let bloom = Bloom::from_bytes(&bytes, [1e-6, 0.5][random.usize(..2)], random.u64(..));
            assert_eq!(bloom.is_some(), !bytes.is_empty() && bytes.len().is_multiple_of(8));
            let Some(bloom) = bloom else { continue };
            assert_eq!(bloom.to_bytes(), bytes);
            for hash in [0, u64::MAX, random.u64(..)] {
                bloom.insert(hash);
                assert!(bloom.contains(hash));
            }
        }
    }

    /// A change of the layout requires a new `FORMAT` in the filter's store.
    #[test]
    fn bytes_match_release_0_1_0() {
        let bloom = Bloom::from_hashes(&hash_keys(0..1000), 0.01);
        assert_eq!(xxh3_64(&bloom.to_bytes()), 0x5A768C714F08B163);
    }
}
