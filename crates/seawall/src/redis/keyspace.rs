//! The name and the Cluster slot of every Redis key. Releases share these names in a rolling deploy.

pub(super) const SLOT_COUNT: u16 = 16384;

/// Each shard has its own copy of a cache's generation, and a numeric hash tag puts that key on
/// the shard. With this many hash tags, a shard of 100 slots nearly always owns one.
const HASH_TAG_COUNT: u16 = 1024;

/// The first bytes of every entry. No UTF-8 text starts with 0xF5, so foreign JSON never matches.
pub(crate) const ENTRY_MAGIC: [u8; 4] = *b"\xF5SWL";

/// A cache's tags are stored as the entries of a cache whose name has this prefix.
pub(crate) const TAG_CACHE_PREFIX: &str = "tag:";

pub(super) fn compute_slot(key: &str) -> u16 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}'));
    let hashed = tag.map(|(tag, _)| tag).filter(|tag| !tag.is_empty()).unwrap_or(key);
    crc16::State::<crc16::XMODEM>::calculate(hashed.as_bytes()) % SLOT_COUNT
}

#[derive(Debug, PartialEq)]
pub(super) enum ParsedKey<'a> {
    Entry { cache: &'a str, key: &'a str },
    Generation { cache: &'a str },
    FilterLog { cache: &'a str },
    Probe,
}

/// Holds the `prefix` setting.
#[derive(Clone, Default)]
pub(crate) struct Keyspace(pub String);

impl Keyspace {
    /// The text before the cache key in the Redis key of an entry.
    pub fn entry_prefix(&self, cache: &str) -> String {
        let namespace = if cache.starts_with(TAG_CACHE_PREFIX) { "@seawall:" } else { "" };
        format!("{}{namespace}{cache}:", self.0)
    }

    pub fn generation_key(&self, hash_tag: u16, cache: &str) -> String {
        format!("{}@seawall:{{{hash_tag}}}:generation:{cache}", self.0)
    }

    pub fn probe_key(&self, hash_tag: u16, id: u64) -> String {
        format!("{}@seawall:{{{hash_tag}}}:probe:{id:x}", self.0)
    }

    /// The keys of a filter's log, build lease, staged snapshot and published snapshot.
    pub fn filter_keys(&self, cache: &str) -> [String; 4] {
        ["log", "claim", "draft", "snapshot"]
            .map(|part| format!("{}@seawall:{{filter-{cache}}}:{part}:{cache}", self.0))
    }

    pub fn read_rates_key(&self, cache: &str, period: usize) -> String {
        format!("{}@seawall:{{hot-{cache}}}:tally:{period}", self.0)
    }

    /// The keys of a feed's leader lease, checkpoint and watermark.
    pub fn feed_keys(&self, feed: &str) -> [String; 3] {
        ["turn", "position", "pulse"]
            .map(|part| format!("{}@seawall:{{feed-{feed}}}:{part}:{feed}", self.0))
    }

    pub fn segment_key(&self, stock: &str, sale: i64, segment: i64) -> String {
        format!("{}@seawall:stock:{stock}:{sale:x}.{segment}", self.0)
    }

    pub fn rate_limit_key(&self, origin: &str) -> String {
        format!("{}@seawall:rate:{origin}", self.0)
    }

    pub(super) fn parse_key<'a>(&self, redis_key: &'a str) -> Option<ParsedKey<'a>> {
        let (cache, key) = redis_key.strip_prefix(&self.0)?.split_once(':')?;
        if cache != "@seawall" {
            return Some(ParsedKey::Entry { cache, key });
        }
        if let Some(rest) = key.strip_prefix(TAG_CACHE_PREFIX) {
            let tag = rest.split_once(':')?.1;
            return Some(ParsedKey::Entry { cache: &key[..key.len() - tag.len() - 1], key: tag });
        }
        match key.split_once(':')?.1.split_once(':')? {
            ("generation", cache) => Some(ParsedKey::Generation { cache }),
            ("log", cache) => Some(ParsedKey::FilterLog { cache }),
            ("probe", _) => Some(ParsedKey::Probe),
            _ => None,
        }
    }

    /// Each hash tag after its slot. High slots come first, since resharding tools move low ones.
    pub(super) fn list_hash_tags(&self, is_cluster: bool) -> Vec<(u16, u16)> {
        let tags = 0..if is_cluster { HASH_TAG_COUNT } else { 1 };
        let mut tags: Vec<_> =
            tags.map(|n| (compute_slot(&self.generation_key(n, "")), n)).collect();
        tags.sort_by(|a, b| b.cmp(a));
        tags
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slots_follow_the_cluster_specification() {
        assert_eq!(compute_slot("123456789"), 0x31C3);
        assert_eq!(compute_slot("a{123456789}b{c}"), 0x31C3);
        assert_eq!(compute_slot("foo{{bar}}zap"), compute_slot("{bar"));
        assert_ne!(compute_slot("foo{}{bar}"), compute_slot("bar"));
    }

    #[test]
    fn keys_parse_under_a_prefix_with_colons() {
        use ParsedKey::*;
        let keyspace = Keyspace("a:b:".into());
        for (key, expected) in [
            (keyspace.entry_prefix("post") + "7:1", Entry { cache: "post", key: "7:1" }),
            (keyspace.entry_prefix("tag:post") + "u:7", Entry { cache: "tag:post", key: "u:7" }),
            (keyspace.generation_key(9, "post"), Generation { cache: "post" }),
            (keyspace.filter_keys("post")[0].clone(), FilterLog { cache: "post" }),
            (keyspace.probe_key(9, 1), Probe),
        ] {
            assert_eq!(keyspace.parse_key(&key), Some(expected));
        }
        assert_eq!(keyspace.parse_key("post:7"), None);
    }
}
