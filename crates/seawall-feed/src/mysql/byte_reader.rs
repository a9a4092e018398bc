//! Reads the primitive types of the binlog format.

use std::io::Read;

/// The server's limit on the size of one event.
const MAX_EVENT_BYTES: u64 = 1 << 30;

/// A cursor over bytes. Each `read_*` method returns `None` if too few bytes remain.
pub(super) struct ByteReader<'a> {
    remaining: &'a [u8],
}

impl<'a> ByteReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { remaining: bytes }
    }

    pub fn remaining(&self) -> &'a [u8] {
        self.remaining
    }

    pub fn read_bytes(&mut self, length: usize) -> Option<&'a [u8]> {
        self.remaining.split_off(..length)
    }

    /// Reads a little-endian unsigned integer of `width` bytes. `width` is at most 8.
    pub fn read_integer(&mut self, width: usize) -> Option<usize> {
        let bytes = self.read_bytes(width)?;
        Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | usize::from(byte)))
    }

    /// Reads a length-encoded integer.
    pub fn read_packed_integer(&mut self) -> Option<usize> {
        match self.read_integer(1)? {
            252 => self.read_integer(2),
            253 => self.read_integer(3),
            254 => self.read_integer(8),
            value => Some(value),
        }
    }

    /// Reads a length-encoded integer, and then that number of bytes.
    pub fn read_length_prefixed_bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.read_packed_integer()?;
        self.read_bytes(length)
    }

    /// Reads an identifier that has a one-byte length prefix and a NUL terminator.
    pub fn read_identifier(&mut self) -> Option<String> {
        let length = self.read_integer(1)?;
        Some(String::from_utf8_lossy(&self.read_bytes(length + 1)?[..length]).into())
    }

    pub fn read_bitmap(&mut self, bit_count: usize) -> Option<Bitmap<'a>> {
        self.read_bytes(bit_count.div_ceil(8)).map(Bitmap)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Bitmap<'a>(&'a [u8]);

impl Bitmap<'_> {
    pub fn is_set(self, index: usize) -> bool {
        self.0[index / 8] >> (index % 8) & 1 == 1
    }
}

/// Decompresses data that MariaDB wrote with `log_bin_compress`: a header byte, the uncompressed
/// length, and a zlib stream.
pub(super) fn decompress_data(data: &[u8]) -> Option<Vec<u8>> {
    let length_width = usize::from(data.first()? & 7);
    let decoder = flate2::read::ZlibDecoder::new(data.get(1 + length_width..)?);
    let mut decompressed = Vec::new();
    decoder.take(MAX_EVENT_BYTES).read_to_end(&mut decompressed).ok()?;
    Some(decompressed)
}
