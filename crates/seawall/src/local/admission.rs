//! Second-hit admission, as in TinyLFU's doorkeeper. No I/O and no clock.
//!
//! In a scan, nearly every new entry is evicted unread, after Redis had to track its key. A shard
//! that detects this enables the filter, and then stores a Redis hit only on the key's second miss.

/// The filter is enabled while fewer than one in this many new keys is read again.
const MIN_REUSE_RATIO: usize = 10;

/// Evictions sampled before the filter may be enabled. Real traffic has shorter bursts of
/// scanning, for which the filter costs two points of hit ratio.
const EVICTIONS_TO_ENABLE: usize = 16_384;

/// Misses sampled before the filter may be disabled.
const MISSES_TO_DISABLE: usize = 512;

/// A slot keeps its latest miss, for about as long as an unread entry would stay. It also keeps one
/// in this many misses for longer, or the keys of a loop that fits would overwrite each other.
const ENTRIES_PER_SLOT: usize = 8;

/// A flag in a fingerprint: admit the key, and do not count the key as a candidate.
const ALLOWED: u16 = 1;

#[derive(Default)]
pub(super) struct AdmissionFilter {
    /// The latest and the long-lived fingerprint of each slot. Empty while the filter is disabled.
    fingerprints: Box<[[u16; 2]]>,
    candidate_count: usize,
    reuse_count: usize,
}

impl AdmissionFilter {
    pub fn is_enabled(&self) -> bool {
        !self.fingerprints.is_empty()
    }

    pub fn record_eviction(&mut self, was_read: bool, entry_count: usize) {
        let sample_size = entry_count.max(EVICTIONS_TO_ENABLE);
        if !self.is_enabled() && self.record_candidate(was_read, sample_size) == Some(false) {
            self.fingerprints = vec![[0; 2]; entry_count / ENTRIES_PER_SLOT + 1].into();
        }
    }

    /// Records a miss of a key that the shard does not hold.
    pub fn should_admit(&mut self, hash: u64) -> bool {
        let is_long_lived = self.candidate_count.is_multiple_of(ENTRIES_PER_SLOT);
        let Some(([latest, long_lived], fingerprint)) = self.find_slot(hash) else { return true };
        if *latest == fingerprint | ALLOWED {
            return true;
        }
        let is_repeated = *latest == fingerprint || *long_lived == fingerprint;
        *latest = if is_repeated { fingerprint | ALLOWED } else { fingerprint };
        if is_long_lived {
            *long_lived = fingerprint;
        }
        if self.record_candidate(is_repeated, MISSES_TO_DISABLE) == Some(true) {
            self.fingerprints = Box::default();
        }
        is_repeated
    }

    /// Admits the next miss of a key whose entry was invalidated.
    pub fn allow_next(&mut self, hash: u64) {
        if let Some(([latest, _], fingerprint)) = self.find_slot(hash) {
            *latest = fingerprint | ALLOWED;
        }
    }

    /// The lowest bits of `hash` have selected the shard.
    fn find_slot(&mut self, hash: u64) -> Option<(&mut [u16; 2], u16)> {
        let index = ((hash >> 16) as u32 as usize).checked_rem(self.fingerprints.len())?;
        Some((&mut self.fingerprints[index], (hash >> 48) as u16 & !ALLOWED))
    }

    /// After each `sample_size` candidates, returns whether enough of them were read again.
    fn record_candidate(&mut self, was_reused: bool, sample_size: usize) -> Option<bool> {
        self.candidate_count += 1;
        self.reuse_count += usize::from(was_reused);
        (self.candidate_count >= sample_size).then(|| {
            let candidate_count = std::mem::take(&mut self.candidate_count);
            std::mem::take(&mut self.reuse_count) * MIN_REUSE_RATIO >= candidate_count
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_filter(eviction_count: usize, read_interval: usize) -> AdmissionFilter {
        let mut filter = AdmissionFilter::default();
        (0..eviction_count).for_each(|n| filter.record_eviction(n % read_interval == 0, 4000));
        filter
    }

    fn generate_hashes(seed: u64, count: usize) -> Vec<u64> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..count).map(|_| random.u64(..)).collect()
    }

    #[test]
    fn only_many_unread_evictions_enable_the_filter() {
        assert!(!build_filter(EVICTIONS_TO_ENABLE, 20).should_admit(u64::MAX));
        assert!(build_filter(EVICTIONS_TO_ENABLE - 1, 20).should_admit(u64::MAX));
        assert!(build_filter(10 * EVICTIONS_TO_ENABLE, 8).should_admit(u64::MAX));
    }

    #[test]
    fn repeated_keys_are_admitted_and_disable_the_filter() {
        let mut filter = build_filter(EVICTIONS_TO_ENABLE, 20);
        for hash in generate_hashes(1, MISSES_TO_DISABLE / 2) {
            assert!(!filter.should_admit(hash) && filter.should_admit(hash));
        }
        assert!(filter.should_admit(u64::MAX));
    }

    #[test]
    fn loop_that_fits_is_admitted() {
        for (key_count, pass_count) in [(2000, 5), (3200, 20)] {
            let mut filter = build_filter(EVICTIONS_TO_ENABLE, 20);
            let mut rejected = generate_hashes(3, key_count);
            (0..pass_count).for_each(|_| rejected.retain(|&hash| !filter.should_admit(hash)));
            assert_eq!(rejected.len(), 0, "of {key_count}");
        }
    }

    #[test]
    fn invalidated_keys_are_admitted_and_leave_the_filter_enabled() {
        let mut filter = build_filter(EVICTIONS_TO_ENABLE, 20);
        for hash in generate_hashes(2, 4 * MISSES_TO_DISABLE) {
            filter.allow_next(hash);
            assert!(filter.should_admit(hash) && filter.should_admit(hash));
        }
        assert!(!filter.should_admit(u64::MAX));
    }
}
