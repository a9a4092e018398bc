//! The demo's products. They are generated from a fixed seed, so every run has the same rows.

use std::path::Path;

use rusqlite::{Connection, params};

pub const PRODUCT_COUNT: u32 = 10_000;

const STYLES: &[&str] = &["Classic", "Compact", "Folding", "Harbour", "Rugged", "Slim", "Travel"];
const MATERIALS: &[&str] = &["bamboo", "canvas", "copper", "enamel", "glass", "oak", "steel"];

/// Each product type with its category.
const PRODUCT_TYPES: &[(&str, &str)] = &[
    ("kettle", "kitchen"),
    ("teapot", "kitchen"),
    ("lantern", "outdoors"),
    ("flask", "outdoors"),
    ("planter", "garden"),
    ("stool", "furniture"),
    ("desk lamp", "office"),
];

pub fn create_database(path: &Path) -> rusqlite::Result<()> {
    let mut connection = Connection::open(path)?;
    let transaction = connection.transaction()?;
    transaction.execute_batch(
        "CREATE TABLE product (
            id INTEGER PRIMARY KEY,
            name TEXT NOT NULL,
            category TEXT NOT NULL,
            price_cents INTEGER NOT NULL,
            in_stock INTEGER NOT NULL,
            rating REAL,
            description TEXT NOT NULL
        )",
    )?;
    let mut insert = transaction.prepare("INSERT INTO product VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    let mut rng = fastrand::Rng::with_seed(1);
    for id in 1..=PRODUCT_COUNT {
        let style = STYLES[rng.usize(..STYLES.len())];
        let material = MATERIALS[rng.usize(..MATERIALS.len())];
        let (product_type, category) = PRODUCT_TYPES[rng.usize(..PRODUCT_TYPES.len())];
        let rating = (rng.u8(..10) > 0).then(|| f64::from(rng.u8(25..=50)) / 10.0);
        let price_cents = rng.u32(5..200) * 100 - 1;
        let in_stock = rng.u32(..500);
        let warranty_years = rng.u8(2..=10);
        insert.execute(params![
            id,
            format!("{style} {material} {product_type}"),
            category,
            price_cents,
            in_stock,
            rating,
            format!("A {product_type} in {material}, guaranteed for {warranty_years} years."),
        ])?;
    }
    drop(insert);
    transaction.commit()
}
