//! Prometheus metrics. They add no cost to a hit: a scrape reads counts that exist anyway.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::Histogram;

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }

    pub fn add(&self, count: usize) {
        self.0.fetch_add(count as u64, Ordering::Relaxed);
    }
}

type Label = (&'static str, String);
type Sample = (Vec<Label>, Box<dyn EncodeMetric>);

/// The samples of one scrape, grouped by metric name and help text as the text format requires.
type MetricFamilies = BTreeMap<(&'static str, &'static str), Vec<Sample>>;

/// Adds samples with common labels. A `name` omits `seawall_`, and a counter's `_total`.
pub(crate) struct SampleWriter<'a> {
    families: &'a mut MetricFamilies,
    labels: Vec<Label>,
}

impl SampleWriter<'_> {
    /// Returns a writer with one more label. `value` must never contain a cache key.
    pub fn with_label(&mut self, name: &'static str, value: impl ToString) -> SampleWriter<'_> {
        let labels = [&self.labels[..], &[(name, value.to_string())]].concat();
        SampleWriter { families: self.families, labels }
    }

    pub fn write_counter(&mut self, name: &'static str, help: &'static str, count: u64) {
        self.add_sample(name, help, Box::new(ConstCounter::new(count)));
    }

    pub fn write_gauge(&mut self, name: &'static str, help: &'static str, value: f64) {
        self.add_sample(name, help, Box::new(ConstGauge::new(value)));
    }

    pub fn write_flag(&mut self, name: &'static str, help: &'static str, is_set: bool) {
        self.write_gauge(name, help, f64::from(is_set));
    }

    pub fn write_histogram(&mut self, name: &'static str, help: &'static str, value: &Histogram) {
        self.add_sample(name, help, Box::new(value.clone()));
    }

    fn add_sample(&mut self, name: &'static str, help: &'static str, value: Box<dyn EncodeMetric>) {
        self.families.entry((name, help)).or_default().push((self.labels.clone(), value));
    }
}

pub(crate) trait MetricSource: Send + Sync + 'static {
    fn write_samples(&self, writer: &mut SampleWriter);
}

/// The live caches, origins, feeds and stocks of one instance, each with its identifying label.
#[derive(Default)]
pub(crate) struct MetricsRegistry(Mutex<Vec<(Label, Weak<dyn MetricSource>)>>);

impl MetricsRegistry {
    pub fn register(&self, label: &'static str, name: &str, source: &Arc<impl MetricSource>) {
        let mut sources = self.0.lock();
        if sources.len() == sources.capacity() {
            sources.retain(|(_, source)| source.strong_count() > 0);
        }
        sources.push(((label, name.into()), Arc::downgrade(source) as Weak<_>));
    }
}

/// Creates a histogram of durations in seconds.
pub(crate) fn new_duration_histogram() -> Histogram {
    Histogram::new([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0])
}

/// The live metrics of one instance, from [`Seawall::metrics`](crate::Seawall::metrics).
///
/// Pass it to `register_collector` of a `prometheus-client` registry, or serve its `to_string()`,
/// which is in the Prometheus text format.
#[derive(Clone)]
pub struct Metrics {
    registry: Arc<MetricsRegistry>,
    /// A strong reference, which keeps the connections open.
    redis: Option<Arc<dyn MetricSource>>,
}

impl Metrics {
    /// The `Content-Type` of the text format.
    pub const CONTENT_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";

    pub(crate) fn new(registry: Arc<MetricsRegistry>, redis: Option<impl MetricSource>) -> Self {
        Self { registry, redis: redis.map(|redis| Arc::new(redis) as _) }
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let mut families = MetricFamilies::new();
        let mut writer = SampleWriter { families: &mut families, labels: Vec::new() };
        let mut name_counts = foldhash::HashMap::default();
        let sources = self.registry.0.lock().clone();
        for ((label, name), source) in sources {
            let Some(source) = source.upgrade() else { continue };
            // Prometheus rejects a duplicate series, and a cache's own origin can share a name.
            let count = name_counts.entry((label, name.clone())).or_insert(0);
            *count += 1;
            let name = if *count == 1 { name } else { format!("{name}#{count}") };
            source.write_samples(&mut writer.with_label(label, name));
        }
        self.redis.iter().for_each(|redis| redis.write_samples(&mut writer));
        for ((name, help), samples) in families {
            let name = format!("seawall_{name}");
            let mut family =
                encoder.encode_descriptor(&name, help, None, samples[0].1.metric_type())?;
            for (labels, sample) in samples {
                sample.encode(family.encode_family(&labels)?)?;
            }
        }
        Ok(())
    }
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut registry = prometheus_client::registry::Registry::default();
        registry.register_collector(Box::new(self.clone()));
        prometheus_text::encode(f, &registry)
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}
