//! The running change feeds and their health.

use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use seawall_feed::{Feed, FeedBuilder};

use crate::config::{FeedConfig, SettingError};
use crate::origin::FeedsReady;

pub struct Feeds {
    /// Each feed with its name.
    feeds: Vec<(String, Feed)>,
    ready_event: FeedsReady,
}

pub struct FeedStatus<'a> {
    pub name: &'a str,
    pub lag: Option<Duration>,
    pub is_stalled: bool,
    pub last_error: Option<String>,
}

impl Feeds {
    /// Starts all feeds concurrently. Fails if a source cannot provide the changes that its rules
    /// need, but not if a source is unreachable.
    pub(super) async fn start(
        builders: Vec<(&FeedConfig, FeedBuilder)>,
        ready_event: FeedsReady,
    ) -> Result<Self, SettingError> {
        let starts =
            builders.into_iter().map(async |(config, builder)| match builder.start().await {
                Ok(feed) => Ok((config.name.clone(), feed)),
                Err(error) => Err(config.path().error(format!("cannot start: {error}"))),
            });
        Ok(Self { feeds: try_join_all(starts).await?, ready_event })
    }

    /// Waits for the first start attempt of each feed, and then sets the [`FeedsReady`] event.
    pub(super) async fn wait_until_ready(&self) {
        join_all(self.feeds.iter().map(|(_, feed)| feed.ready())).await;
        // An error means that the event is already set.
        self.ready_event.set(()).ok();
    }

    pub fn get_statuses(&self) -> impl Iterator<Item = FeedStatus<'_>> {
        self.feeds.iter().map(|(name, feed)| FeedStatus {
            name,
            lag: feed.lag(),
            is_stalled: feed.is_stalled(),
            last_error: feed.last_error().map(|error| error.to_string()),
        })
    }
}
