//! A position in the WAL, with the conditions for resuming a stream at that position.

use std::fmt;

use pgwire_replication::Lsn;

/// The text form is stored in Redis, so every later release must be able to parse it:
/// `pg1 <wal_identity> <slot_name> <site_id> <lsn> <schema hash> ...`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct WalPosition {
    /// `<system id>/<timeline>/<publication oid>`.
    pub wal_identity: String,
    pub slot_name: String,
    /// A random id that distinguishes this site's connections from the connections of another site
    /// with the same configuration. A site is the set of instances that share one Redis.
    pub site_id: u64,
    pub lsn: Lsn,
    /// The schema hash of each captured table.
    pub schema_hashes: Vec<u64>,
}

impl WalPosition {
    pub fn parse(text: &str) -> Option<Self> {
        let fields: Vec<&str> = text.split(' ').collect();
        let ["pg1", wal_identity, slot_name, site_id, lsn, ref hashes @ ..] = fields[..] else {
            return None;
        };
        let parse_hex = |digits: &str| u64::from_str_radix(digits, 16).ok();
        Some(Self {
            wal_identity: wal_identity.into(),
            slot_name: slot_name.into(),
            site_id: parse_hex(site_id)?,
            lsn: Lsn::parse(lsn).ok()?,
            schema_hashes: hashes.iter().map(|hash| parse_hex(hash)).collect::<Option<_>>()?,
        })
    }
}

impl fmt::Display for WalPosition {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Self { wal_identity, slot_name, site_id, lsn, schema_hashes } = self;
        write!(formatter, "pg1 {wal_identity} {slot_name} {site_id:x} {lsn}")?;
        schema_hashes.iter().try_for_each(|hash| write!(formatter, " {hash:x}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_format_matches_release_0_1_0() {
        let text = "pg1 7301/1/16400 seawall_shop_1 5eed 0/16B3748 a b";
        let position = WalPosition {
            wal_identity: "7301/1/16400".into(),
            slot_name: "seawall_shop_1".into(),
            site_id: 0x5eed,
            lsn: Lsn(0x16B3748),
            schema_hashes: vec![10, 11],
        };
        assert_eq!(position.to_string(), text);
        assert_eq!(WalPosition::parse(text), Some(position));
        assert_eq!(WalPosition::parse(&text.replace("pg1", "pg2")), None);
    }
}
