//! A position in the binlog, and the stored format of the position.

use std::fmt;
use std::sync::Arc;

/// A location in the binlog of one server. The derived ordering is the order in the binlog.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BinlogOffset {
    file_number: u64,
    byte_offset: u64,
}

impl BinlogOffset {
    /// `file` is a name such as `binlog.000012`.
    pub fn new(file: &str, byte_offset: u64) -> Self {
        let file_number = file.rsplit('.').next().and_then(|suffix| suffix.parse().ok());
        Self { file_number: file_number.unwrap_or(0), byte_offset }
    }
}

/// A position that a stream can resume at. File names and offsets repeat on every server and after
/// every `RESET MASTER`, so a position also identifies the server and the file's creation time.
///
/// The text form is stored in Redis, so every later release must be able to parse it:
/// `binlog1 <server_identity> <file_created_at> <offset> <file>`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct BinlogPosition {
    pub server_identity: u32,
    /// Unix time in seconds.
    pub file_created_at: u32,
    pub offset: u64,
    pub file: Arc<str>,
}

impl BinlogPosition {
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.strip_prefix("binlog1 ")?.splitn(4, ' ');
        let mut parse_number = || fields.next()?.parse::<u32>().ok();
        Some(Self {
            server_identity: parse_number()?,
            file_created_at: parse_number()?,
            offset: parse_number()?.into(),
            file: fields.next()?.into(),
        })
    }

    pub fn to_binlog_offset(&self) -> BinlogOffset {
        BinlogOffset::new(&self.file, self.offset)
    }
}

impl fmt::Display for BinlogPosition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { server_identity, file_created_at, offset, file } = self;
        write!(formatter, "binlog1 {server_identity} {file_created_at} {offset} {file}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_format_matches_release_0_1_0() {
        let text = "binlog1 7 1700000000 256 my log.000012";
        let position = BinlogPosition {
            server_identity: 7,
            file_created_at: 1_700_000_000,
            offset: 256,
            file: "my log.000012".into(),
        };
        assert_eq!(position.to_string(), text);
        assert_eq!(BinlogPosition::parse(text), Some(position));
        assert_eq!(BinlogPosition::parse("binlog2 7 1700000000 256 log.000012"), None);
    }

    #[test]
    fn offsets_are_ordered_by_file_number() {
        let expected = BinlogOffset { file_number: 12, byte_offset: 256 };
        assert_eq!(BinlogOffset::new("my log.000012", 256), expected);
        assert!(BinlogOffset::new("log.999999", 900) < BinlogOffset::new("log.1000000", 4));
    }
}
