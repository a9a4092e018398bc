//! The shop's queries. They are independent of the cache.

use serde::{Deserialize, Serialize};
use sqlx::{QueryBuilder, Result, SqlitePool};

#[derive(Serialize, Deserialize)]
pub struct Product {
    pub id: i64,
    pub name: String,
    pub cents: Option<u32>,
}

/// Opens the database, and inserts products 1 to 1,000 if they do not exist.
pub async fn open_database(url: &str) -> Result<SqlitePool> {
    let pool = SqlitePool::connect(url).await?;
    let schema = "
        CREATE TABLE IF NOT EXISTS product (id INTEGER PRIMARY KEY, name TEXT NOT NULL, cents INTEGER);
        WITH RECURSIVE ids(id) AS (SELECT 1 UNION SELECT id + 1 FROM ids WHERE id < 1000)
        INSERT OR IGNORE INTO product SELECT id, 'Kettle ' || id, 1999 FROM ids";
    sqlx::raw_sql(schema).execute(&pool).await?;
    Ok(pool)
}

pub async fn select_products(pool: SqlitePool, ids: Vec<i64>) -> Result<Vec<Product>> {
    let mut query = QueryBuilder::new("SELECT id, name, cents FROM product WHERE id IN (");
    let mut id_list = query.separated(", ");
    for id in ids {
        id_list.push_bind(id);
    }
    let rows = query.push(")").build_query_as().fetch_all(&pool).await?;
    Ok(rows.into_iter().map(|(id, name, cents)| Product { id, name, cents }).collect())
}

pub async fn select_product_ids(pool: SqlitePool) -> Result<Vec<i64>> {
    sqlx::query_scalar("SELECT id FROM product").fetch_all(&pool).await
}

/// Returns `false` if no product has this `id`.
pub async fn update_price(pool: &SqlitePool, id: i64, cents: u32) -> Result<bool> {
    let update = sqlx::query("UPDATE product SET cents = ? WHERE id = ?").bind(cents).bind(id);
    Ok(update.execute(pool).await?.rows_affected() == 1)
}
