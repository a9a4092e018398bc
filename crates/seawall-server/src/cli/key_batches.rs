//! Splits any number of keys into requests that are within the limits of the admin API.

use std::time::Duration;

use anyhow::{bail, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::{Method, StatusCode};

use super::admin_client::{AdminClient, ApiError};
use crate::http::MAX_KEY_LIST_BYTES;

/// Far below the server's limit, so that the progress bar updates often and failures appear early.
const KEYS_PER_REQUEST: u64 = 1000;

const PROGRESS_TEMPLATE: &str = "{wide_bar} {human_pos}/{human_len} keys, {eta} remaining";

/// All keys are collected before the first request. The progress bar then has a total, and a query
/// for keys holds no database lock while the server loads values.
#[derive(Default)]
pub struct KeyBatches(Vec<Batch>);

struct Batch {
    /// A JSON array without the closing `]`.
    json: Vec<u8>,
    key_count: u64,
}

impl KeyBatches {
    /// Rejects an empty key, which on a command line is usually an unset shell variable.
    pub fn from_args(keys: &[String]) -> anyhow::Result<Self> {
        ensure!(!keys.iter().any(String::is_empty), "a key is empty");
        let mut batches = Self::default();
        keys.iter().try_for_each(|key| batches.push(key))?;
        Ok(batches)
    }

    pub fn push(&mut self, key: &str) -> anyhow::Result<()> {
        let key_json = serde_json::to_vec(key)?;
        let fits_after =
            |used_bytes| used_bytes + key_json.len() + ",]".len() <= MAX_KEY_LIST_BYTES;
        ensure!(fits_after(0), "a key exceeds 1 MiB; a key file must have one key on each line");
        if let Some(batch) = self.0.last_mut()
            && batch.key_count < KEYS_PER_REQUEST
            && fits_after(batch.json.len())
        {
            batch.json.push(b',');
            batch.json.extend(key_json);
            batch.key_count += 1;
        } else {
            self.0.push(Batch { json: [b"[", &key_json[..]].concat(), key_count: 1 });
        }
        Ok(())
    }

    /// Posts each batch to `path`, and returns the number of keys. An invalid key does not stop
    /// the remaining batches, and is reported after the last batch.
    pub async fn post_all(
        self,
        client: &AdminClient,
        path: &str,
        timeout: Duration,
    ) -> anyhow::Result<u64> {
        let key_count = self.0.iter().map(|batch| batch.key_count).sum();
        // The bar is drawn only on a terminal, and is erased on drop.
        let progress = ProgressBar::new(key_count)
            .with_style(ProgressStyle::with_template(PROGRESS_TEMPLATE)?);
        progress.tick();
        let mut invalid_key_detail = None;
        for mut batch in self.0 {
            batch.json.push(b']');
            if let Err(error) = client.send_command(Method::POST, path, batch.json, timeout).await {
                match (error.downcast_ref(), progress.position()) {
                    (Some(ApiError { status: StatusCode::BAD_REQUEST, detail }), _) => {
                        invalid_key_detail.get_or_insert_with(|| detail.clone());
                    }
                    (_, 0) => return Err(error),
                    (_, sent_count) => {
                        return Err(
                            error.context(format!("stopped at {sent_count} of {key_count} keys"))
                        );
                    }
                }
            }
            progress.inc(batch.key_count);
        }
        match invalid_key_detail {
            Some(detail) if key_count == 1 => bail!("{detail}"),
            Some(detail) => bail!("{detail}; all valid keys were processed"),
            None => Ok(key_count),
        }
    }
}
