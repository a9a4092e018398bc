//! A shop's product page, read through Seawall.

mod db;

use std::env;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, put};
use axum::{Json, Router};
use seawall::{BoxError, Cache, Error, Filter, KeyRule, Keys, Metrics, Seawall};
use sqlx::SqlitePool;

use crate::db::Product;

#[derive(Clone)]
struct AppState {
    seawall: Seawall,
    pool: SqlitePool,
    products: Cache<i64, Product>,
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let seawall = match env::var("REDIS_URL") {
        Ok(url) => Seawall::connect(&url).await?,
        Err(_) => Seawall::local(),
    };
    let pool = db::open_database("sqlite://shop.db?mode=rwc").await?;
    let products = build_product_cache(&seawall, &pool)?;
    products.ready().await;

    let app = Router::new()
        .route("/api/product/{id}", get(get_product))
        .route("/api/product/{id}/cents", put(set_price))
        .route("/api/catalogue/{page}", get(get_catalogue_page))
        .route("/metrics", get(get_metrics))
        .with_state(AppState { seawall, pool, products });
    let address = env::var("LISTEN").unwrap_or("127.0.0.1:8080".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("listening on http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, app).await?)
}

fn build_product_cache(seawall: &Seawall, pool: &SqlitePool) -> Result<Cache<i64, Product>, Error> {
    // The limit is below the pool's ten connections, so that writes can always acquire one.
    let origin = seawall.origin("shop").max_concurrency(8).build()?;
    let loader_pool = pool.clone();
    let filter_pool = pool.clone();
    seawall
        .cache::<i64, Product>("product")
        .origin(&origin)
        .ttl(Duration::from_mins(30))
        .key(KeyRule::integer().min(1))
        // Concurrent misses are batched into one query.
        .batch_loader(move |ids| load_products(loader_pool.clone(), ids))
        // A Bloom filter rejects nonexistent ids without a query.
        .filter(Filter::new(Keys::list(move || db::select_product_ids(filter_pool.clone()))))
        // Served when a load fails and there is no stale value.
        .fallback(|&id| Product { id, name: "Unavailable".into(), cents: None })
        .build()
}

async fn load_products(pool: SqlitePool, ids: Vec<i64>) -> sqlx::Result<Vec<(i64, Product)>> {
    // The handlers receive the fallback instead of the error, so the error is logged here.
    let products =
        db::select_products(pool, ids).await.inspect_err(|error| eprintln!("{error}"))?;
    Ok(products.into_iter().map(|product| (product.id, product)).collect())
}

async fn get_product(
    State(state): State<AppState>,
    Path(id): Path<i64>,
) -> Result<Response, StatusCode> {
    let product =
        state.products.get(&id).await.map_err(to_status_code)?.ok_or(StatusCode::NOT_FOUND)?;
    Ok(([("x-source", format!("{:?}", product.source()))], Json(&*product)).into_response())
}

/// Returns twenty products. All cache misses are loaded with one query.
async fn get_catalogue_page(
    State(state): State<AppState>,
    Path(page): Path<u16>,
) -> Result<Response, StatusCode> {
    let ids: Vec<_> = (1..=20).map(|offset| 20 * i64::from(page) + offset).collect();
    let results = state.products.get_many(&ids).await.map_err(to_status_code)?;
    let products: Vec<&Product> = results.iter().filter_map(Option::as_deref).collect();
    Ok(Json(products).into_response())
}

async fn set_price(
    State(state): State<AppState>,
    Path(id): Path<i64>,
    Json(cents): Json<u32>,
) -> Result<StatusCode, StatusCode> {
    // Axum cancels a handler when its client disconnects. A spawned task is not cancelled, so the
    // invalidation always follows a commit.
    let write = tokio::spawn(async move {
        if !db::update_price(&state.pool, id, cents).await.map_err(log_internal_error)? {
            return Err(StatusCode::NOT_FOUND);
        }
        state.products.invalidate(&id).await.map_err(to_status_code)?;
        Ok(StatusCode::NO_CONTENT)
    });
    write.await.map_err(log_internal_error)?
}

async fn get_metrics(State(state): State<AppState>) -> impl IntoResponse {
    ([(header::CONTENT_TYPE, Metrics::CONTENT_TYPE)], state.seawall.metrics().to_string())
}

fn to_status_code(error: Error) -> StatusCode {
    match error {
        Error::InvalidKey(_) => StatusCode::BAD_REQUEST,
        error => log_internal_error(error),
    }
}

fn log_internal_error(error: impl std::error::Error) -> StatusCode {
    eprintln!("{error}");
    StatusCode::INTERNAL_SERVER_ERROR
}
