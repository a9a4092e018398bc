//! The benchmark data: products of about 500 bytes of JSON, and their access distribution.

use std::convert::Infallible;

use seawall::{CacheBuilder, Seawall};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Product {
    pub id: u64,
    name: String,
    brand: String,
    price_cents: u32,
    in_stock: bool,
    tags: Vec<String>,
    description: String,
}

impl Product {
    pub fn new(id: u64) -> Self {
        Self {
            id,
            name: format!("Stainless steel kettle, model {id}"),
            brand: "Harbour Home".into(),
            price_cents: 3499,
            in_stock: true,
            tags: ["kitchen", "electric", "steel"].map(String::from).into(),
            description: "Boils a litre of water in three minutes. ".repeat(8),
        }
    }
}

/// A product cache with the default configuration: expiry, refresh-ahead and statistics are
/// enabled.
pub fn create_product_cache_builder(seawall: &Seawall) -> CacheBuilder<u64, Product> {
    seawall.cache("product").batch_loader(async |ids: Vec<u64>| {
        Ok::<_, Infallible>(ids.into_iter().map(|id| (id, Product::new(id))))
    })
}

/// Draws `sample_count` keys below `key_count`, each with a probability inversely proportional to
/// its rank.
pub fn sample_zipf(key_count: u64, sample_count: usize, seed: u64) -> Vec<u64> {
    let mut total_weight = 0.0;
    let cumulative_weights: Vec<_> = (1..=key_count)
        .map(|rank| {
            total_weight += 1.0 / rank as f64;
            total_weight
        })
        .collect();
    let mut rng = fastrand::Rng::with_seed(seed);
    let samples = (0..sample_count).map(|_| rng.f64() * total_weight);
    samples
        .map(|sample| cumulative_weights.partition_point(|&weight| weight < sample) as u64)
        .collect()
}
