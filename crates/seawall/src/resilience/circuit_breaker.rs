//! A circuit breaker with a count-based sliding window. After a million successes per second, a
//! time-based window would need a million failures to open.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

use crate::error::{Error, ensure};
use crate::time::Timestamp;

/// The limit on concurrent calls while half open, and the successes that close the breaker.
const PROBE_COUNT: usize = 3;

/// Circuit breaker settings: when to stop calling an origin or a Redis node, and for how long.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Breaker {
    /// Calls required before the breaker can open. The sliding window holds twice as many.
    pub min_calls: usize,
    /// The fraction of failed calls in the window at which the breaker opens.
    pub failure_rate: f64,
    /// How long the breaker stays open before it allows probe calls.
    pub open_for: Duration,
}

impl Breaker {
    /// The default for an origin: 20 calls, a failure rate of 0.5, open for 5 s.
    pub const ORIGIN: Self =
        Self { min_calls: 20, failure_rate: 0.5, open_for: Duration::from_secs(5) };

    /// The default for a Redis node: 10 calls, a failure rate of 0.5, open for 1 s.
    pub const REDIS: Self =
        Self { min_calls: 10, open_for: Duration::from_secs(1), ..Self::ORIGIN };

    pub(crate) fn validate(&self) -> Result<(), Error> {
        let is_valid = (1..=1_000_000).contains(&self.min_calls);
        ensure(is_valid, "breaker.min_calls", "must be from 1 to 1,000,000")?;
        let is_valid = self.failure_rate > 0.0 && self.failure_rate <= 1.0;
        ensure(is_valid, "breaker.failure_rate", "must be above 0 and at most 1, such as 0.5")?;
        ensure(!self.open_for.is_zero(), "breaker.open_for", "must be longer than zero")
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum CallOutcome {
    Success,
    Failure,
}

#[derive(Debug, PartialEq)]
pub(crate) enum StateTransition {
    Opened,
    Closed,
}

/// Each running probe holds a clone of `probes`, so a dropped permit frees its slot.
enum BreakerState {
    Closed { window: VecDeque<CallOutcome>, failure_count: usize },
    Open { until: Timestamp },
    HalfOpen { probes: Arc<()>, success_count: usize },
}

const CLOSED: BreakerState = BreakerState::Closed { window: VecDeque::new(), failure_count: 0 };

struct StateMachine {
    state: BreakerState,
    /// Incremented by each transition, so a slow call from an earlier state is not taken for a probe.
    state_version: u64,
}

impl StateMachine {
    fn enter(&mut self, state: BreakerState) {
        self.state = state;
        self.state_version += 1;
    }

    fn retry_after(&self, now: Timestamp) -> Option<Duration> {
        match &self.state {
            BreakerState::Open { until } if now < *until => Some(*until - now),
            BreakerState::HalfOpen { probes, .. } if Arc::strong_count(probes) > PROBE_COUNT => {
                Some(Duration::ZERO)
            }
            _ => None,
        }
    }
}

pub(crate) struct CircuitBreaker {
    config: Breaker,
    machine: Mutex<StateMachine>,
}

/// Permission for one call. If it is dropped without [`CircuitBreaker::record`], the call is ignored.
pub(crate) struct CallPermit {
    state_version: u64,
    _probe: Option<Arc<()>>,
}

impl CircuitBreaker {
    pub fn new(config: Breaker) -> Self {
        Self { config, machine: Mutex::new(StateMachine { state: CLOSED, state_version: 0 }) }
    }

    /// The retry delay, if a call at `now` would be rejected.
    pub fn retry_after(&self, now: Timestamp) -> Option<Duration> {
        self.machine.lock().retry_after(now)
    }

    /// Whether calls are rejected or a probe is running. An idle breaker past `open_for` is not open.
    pub fn is_open(&self, now: Timestamp) -> bool {
        match &self.machine.lock().state {
            BreakerState::Closed { .. } => false,
            BreakerState::Open { until } => now < *until,
            BreakerState::HalfOpen { probes, .. } => Arc::strong_count(probes) > 1,
        }
    }

    /// Permits a call, as a probe unless the breaker is closed, or returns the retry delay.
    pub fn try_acquire_permit(&self, now: Timestamp) -> Result<CallPermit, Duration> {
        let mut machine = self.machine.lock();
        machine.retry_after(now).map_or(Ok(()), Err)?;
        if let BreakerState::Open { .. } = machine.state {
            machine.enter(BreakerState::HalfOpen { probes: Arc::default(), success_count: 0 });
        }
        let probe = match &machine.state {
            BreakerState::HalfOpen { probes, .. } => Some(probes.clone()),
            _ => None,
        };
        Ok(CallPermit { state_version: machine.state_version, _probe: probe })
    }

    /// For an owner that sends its own probe and then calls [`Self::close_if_wait_elapsed`].
    pub fn try_acquire_if_closed(&self) -> Option<CallPermit> {
        let StateMachine { state, state_version } = &*self.machine.lock();
        let permit = CallPermit { state_version: *state_version, _probe: None };
        matches!(state, BreakerState::Closed { .. }).then_some(permit)
    }

    /// Closes the breaker if it has been open for `open_for`, and returns whether it did.
    pub fn close_if_wait_elapsed(&self, now: Timestamp) -> bool {
        let mut machine = self.machine.lock();
        let has_elapsed = matches!(machine.state, BreakerState::Open { until } if until <= now);
        has_elapsed.then(|| machine.enter(CLOSED)).is_some()
    }

    pub fn close(&self) {
        self.machine.lock().enter(CLOSED);
    }

    /// Records one outcome. A call that served several callers may be recorded once for each.
    pub fn record(
        &self,
        permit: &CallPermit,
        outcome: CallOutcome,
        now: Timestamp,
    ) -> Option<StateTransition> {
        let Breaker { min_calls, failure_rate, open_for } = self.config;
        let mut machine = self.machine.lock();
        if permit.state_version != machine.state_version {
            return None;
        }
        let transition = match &mut machine.state {
            BreakerState::Closed { window, failure_count } => {
                if window.len() == 2 * min_calls {
                    *failure_count -= usize::from(window.pop_front() == Some(CallOutcome::Failure));
                }
                window.push_back(outcome);
                *failure_count += usize::from(outcome == CallOutcome::Failure);
                let is_failing = *failure_count as f64 >= failure_rate * window.len() as f64;
                (window.len() >= min_calls && is_failing).then_some(StateTransition::Opened)?
            }
            BreakerState::HalfOpen { success_count, .. } if outcome == CallOutcome::Success => {
                *success_count += 1;
                (*success_count == PROBE_COUNT).then_some(StateTransition::Closed)?
            }
            BreakerState::HalfOpen { .. } | BreakerState::Open { .. } => StateTransition::Opened,
        };
        machine.enter(match transition {
            StateTransition::Opened => BreakerState::Open { until: now + open_for },
            StateTransition::Closed => CLOSED,
        });
        Some(transition)
    }
}

#[cfg(test)]
mod tests {
    use super::CallOutcome::{Failure, Success};
    use super::*;

    fn acquire_at(breaker: &CircuitBreaker, seconds: i64) -> Result<CallPermit, Duration> {
        breaker.try_acquire_permit(Timestamp::from_secs(seconds))
    }

    fn call_at(breaker: &CircuitBreaker, outcome: CallOutcome, seconds: i64) -> bool {
        let permit = acquire_at(breaker, seconds).unwrap();
        breaker.record(&permit, outcome, Timestamp::from_secs(seconds)).is_some()
    }

    fn open_after_successes(success_count: usize) -> CircuitBreaker {
        let breaker = CircuitBreaker::new(Breaker::ORIGIN);
        assert!((0..success_count).all(|_| !call_at(&breaker, Success, 0)));
        assert_eq!((1..).find(|_| call_at(&breaker, Failure, 0)), Some(20));
        breaker
    }

    #[test]
    fn earlier_successes_do_not_delay_opening() {
        let breaker = open_after_successes(100_000);
        assert_eq!(acquire_at(&breaker, 1).err(), Some(Duration::from_secs(4)));
    }

    #[test]
    fn half_open_permits_three_probes_and_a_dropped_permit_frees_its_slot() {
        let breaker = open_after_successes(0);
        assert!((0..10).all(|_| acquire_at(&breaker, 5).is_ok()));
        let probes: Vec<_> = (0..100).filter_map(|_| acquire_at(&breaker, 5).ok()).collect();
        let record = |permit| breaker.record(permit, Success, Timestamp::from_secs(5));
        assert!(probes.iter().map(record).eq([None, None, Some(StateTransition::Closed)]));
    }

    #[test]
    fn failed_probe_reopens_the_breaker() {
        let breaker = open_after_successes(0);
        assert!(call_at(&breaker, Failure, 5));
        assert!(acquire_at(&breaker, 9).is_err());
    }

    #[test]
    fn slow_call_from_before_opening_is_not_a_probe() {
        let breaker = CircuitBreaker::new(Breaker { min_calls: 1, ..Breaker::ORIGIN });
        let slow_call = acquire_at(&breaker, 0).unwrap();
        assert!(call_at(&breaker, Failure, 0));
        let _probe = acquire_at(&breaker, 5).unwrap();
        assert_eq!(breaker.record(&slow_call, Failure, Timestamp::from_secs(5)), None);
    }
}
