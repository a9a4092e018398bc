//! Request sequences. They are generated from a fixed seed, so both variants get the same requests.

use std::time::Duration;

use fastrand::Rng;

use super::database::ROW_COUNT;

pub const REQUESTS_PER_SECOND: u64 = 2000;

pub const SALE_UNITS: u64 = 1000;
pub const BUYER_COUNT: usize = 5000;

pub enum Workload {
    Catalog(CatalogWorkload),
    /// Each of [`BUYER_COUNT`] buyers orders one of [`SALE_UNITS`] units.
    Sale,
}

impl Workload {
    pub fn request_count(&self) -> usize {
        match self {
            Self::Catalog(workload) => workload.requests.len(),
            Self::Sale => BUYER_COUNT,
        }
    }
}

/// A read or a write of the row with this id.
#[derive(Clone, Copy)]
pub enum CatalogRequest {
    Read(u64),
    Write(u64),
}

/// Requests to a catalog whose rows are all cached at the start.
pub struct CatalogWorkload {
    pub requests: Vec<CatalogRequest>,
    pub ttl: Duration,
    pub query_latency: Duration,
}

impl CatalogWorkload {
    /// Calls `generate_request` with the index of each request.
    fn generate(seconds: u64, generate_request: impl Fn(&mut Rng, u64) -> CatalogRequest) -> Self {
        let mut rng = Rng::with_seed(1);
        let requests = (0..seconds * REQUESTS_PER_SECOND)
            .map(|index| generate_request(&mut rng, index))
            .collect();
        Self { requests, ttl: Duration::from_mins(5), query_latency: Duration::from_millis(20) }
    }

    pub fn generate_reads(seconds: u64, sample_id: impl Fn(&mut Rng) -> u64) -> Self {
        Self::generate(seconds, |rng, _| CatalogRequest::Read(sample_id(rng)))
    }

    /// 90% of the reads use `sample_missing_id`, which receives the index of the request.
    pub fn generate_missing_id_flood(sample_missing_id: impl Fn(&mut Rng, u64) -> u64) -> Self {
        Self::generate(2, |rng, index| match rng.u8(..10) {
            0 => CatalogRequest::Read(sample_skewed_id(rng)),
            _ => CatalogRequest::Read(sample_missing_id(rng, index)),
        })
    }

    pub fn generate_reads_and_writes(
        seconds: u64,
        write_percent: u8,
        sample_id: impl Fn(&mut Rng) -> u64,
    ) -> Self {
        Self::generate(seconds, |rng, _| {
            if rng.u8(..100) < write_percent {
                CatalogRequest::Write(sample_id(rng))
            } else {
                CatalogRequest::Read(sample_id(rng))
            }
        })
    }
}

/// Half of the samples fall in the first eighth of the rows.
pub fn sample_skewed_id(rng: &mut Rng) -> u64 {
    1 + (rng.f64().powi(3) * ROW_COUNT as f64) as u64
}
