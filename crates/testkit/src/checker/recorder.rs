//! The state that all threads of a run share: the clock, the history and the row versions.

use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::time::Instant;

use parking_lot::Mutex;

use super::config::KEY_COUNT;
use super::history::{
    FaultInterval, History, LoadRecord, Micros, ReadRecord, WriteRecord, to_micros,
};

pub(super) struct Recorder {
    started_at: Instant,
    history: Mutex<History>,
    /// The current version of each row, indexed by key.
    versions: Vec<AtomicU32>,
    is_origin_slow: AtomicBool,
    is_origin_failing: AtomicBool,
}

impl Recorder {
    pub fn new(has_feed: bool) -> Self {
        Self {
            started_at: Instant::now(),
            history: Mutex::new(History { has_feed, ..History::default() }),
            versions: (0..KEY_COUNT).map(|key| AtomicU32::new(1 + u32::from(key % 8))).collect(),
            is_origin_slow: AtomicBool::new(false),
            is_origin_failing: AtomicBool::new(false),
        }
    }

    pub fn now(&self) -> Micros {
        to_micros(self.started_at.elapsed())
    }

    pub fn get_version(&self, key: u16) -> u32 {
        self.versions[usize::from(key)].load(Ordering::SeqCst)
    }

    /// Returns the new version.
    pub fn increment_version(&self, key: u16) -> u32 {
        self.versions[usize::from(key)].fetch_add(1, Ordering::SeqCst) + 1
    }

    pub fn is_origin_slow(&self) -> bool {
        self.is_origin_slow.load(Ordering::Relaxed)
    }

    pub fn set_origin_slow(&self, is_slow: bool) {
        self.is_origin_slow.store(is_slow, Ordering::Relaxed);
    }

    pub fn is_origin_failing(&self) -> bool {
        self.is_origin_failing.load(Ordering::Relaxed)
    }

    pub fn set_origin_failing(&self, is_failing: bool) {
        self.is_origin_failing.store(is_failing, Ordering::Relaxed);
    }

    /// Returns the id of the new instance.
    pub fn record_instance_start(&self) -> u16 {
        let stop_times = &mut self.history.lock().stop_times;
        stop_times.push(Micros::MAX);
        stop_times.len() as u16 - 1
    }

    pub fn record_instance_stop(&self, instance_id: u16) {
        self.history.lock().stop_times[usize::from(instance_id)] = self.now();
    }

    pub fn record_read(&self, read: ReadRecord) {
        self.history.lock().reads.push(read);
    }

    pub fn record_write(&self, write: WriteRecord) {
        self.history.lock().writes.push(write);
    }

    pub fn record_load(&self, load: LoadRecord) {
        self.history.lock().loads.push(load);
    }

    pub fn record_fault(&self, fault: FaultInterval) {
        self.history.lock().faults.push(fault);
    }

    pub fn take_history(&self) -> History {
        std::mem::take(&mut self.history.lock())
    }
}
