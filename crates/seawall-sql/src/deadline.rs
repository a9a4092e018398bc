//! A query deadline that can be paused and reset.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// The expiry time only moves later, so a waiting task needs no notification of a change.
pub(crate) struct Deadline {
    timeout: Duration,
    state: Mutex<TimerState>,
}

#[derive(Clone, Copy)]
enum TimerState {
    Running {
        started_at: Instant,
    },
    /// The query is blocked on a slow consumer. That time does not count against the database.
    Paused,
}

impl Deadline {
    /// Starts the timer. With no `timeout`, the deadline never expires.
    pub fn new(timeout: Option<Duration>) -> Self {
        Self {
            timeout: timeout.unwrap_or(Duration::MAX),
            state: Mutex::new(TimerState::Running { started_at: Instant::now() }),
        }
    }

    fn remaining(&self) -> Duration {
        match *self.state.lock() {
            TimerState::Running { started_at } => self.timeout.saturating_sub(started_at.elapsed()),
            TimerState::Paused => self.timeout,
        }
    }

    pub fn is_expired(&self) -> bool {
        self.remaining().is_zero()
    }

    pub async fn wait_until_expired(&self) {
        while !self.is_expired() {
            tokio::time::sleep(self.remaining()).await;
        }
    }

    pub fn pause(&self) {
        *self.state.lock() = TimerState::Paused;
    }

    /// Restarts the timer with the full timeout.
    pub fn reset(&self) {
        *self.state.lock() = TimerState::Running { started_at: Instant::now() };
    }
}
