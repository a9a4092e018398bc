//! The response and connection metrics of the public listener.

use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use hyper::StatusCode;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use thread_local::ThreadLocal;

use crate::connection::ConnectionUsage;

const STATUS_CLASSES: [&str; 4] = ["2xx", "3xx", "4xx", "5xx"];

#[derive(Debug)]
pub struct ListenerMetrics {
    connections: ConnectionUsage,
    responses: ThreadLocal<ResponseCounters>,
}

/// The counters of one thread. The alignment prevents false sharing between threads.
#[derive(Debug, Default)]
#[repr(align(128))]
struct ResponseCounters {
    by_class: [AtomicU64; STATUS_CLASSES.len()],
    rate_limited: AtomicU64,
}

impl ListenerMetrics {
    pub fn new(connections: ConnectionUsage) -> Self {
        Self { connections, responses: ThreadLocal::new() }
    }

    pub fn record_response(&self, status: StatusCode) {
        let counters = self.responses.get_or_default();
        let class_index = usize::from(status.as_u16() / 100).clamp(2, 5) - 2;
        counters.by_class[class_index].fetch_add(1, Relaxed);
        if status == StatusCode::TOO_MANY_REQUESTS {
            counters.rate_limited.fetch_add(1, Relaxed);
        }
    }

    fn sum_over_threads(&self, select: impl Fn(&ResponseCounters) -> &AtomicU64) -> ConstCounter {
        ConstCounter::new(
            self.responses.iter().map(|counters| select(counters).load(Relaxed)).sum(),
        )
    }
}

impl Collector for ListenerMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut family = encoder.encode_descriptor(
            "seawall_http_responses",
            "Responses of the public listener, by status class.",
            None,
            MetricType::Counter,
        )?;
        for (index, class) in STATUS_CLASSES.into_iter().enumerate() {
            let counter = self.sum_over_threads(|counters| &counters.by_class[index]);
            counter.encode(family.encode_family(&[("class", class)])?)?;
        }
        let mut encode_metric = |name, help, metric: &dyn EncodeMetric| {
            metric.encode(encoder.encode_descriptor(name, help, None, metric.metric_type())?)
        };
        encode_metric(
            "seawall_http_rate_limited",
            "Requests rejected by the per-client rate limit.",
            &self.sum_over_threads(|counters| &counters.rate_limited),
        )?;
        encode_metric(
            "seawall_http_connections",
            "Open connections of the public listener.",
            &ConstGauge::new(self.connections.open_connections() as f64),
        )?;
        encode_metric(
            "seawall_http_max_connections",
            "Connection limit of the public listener.",
            &ConstGauge::new(self.connections.max_connections() as f64),
        )
    }
}
