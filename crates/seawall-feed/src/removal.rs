//! The result of dropping a feed's database objects.

/// The result of [`Source::drop_feed`](crate::Source::drop_feed).
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Removal {
    /// The objects that were dropped, such as `slot seawall_shop_1`.
    pub dropped: Vec<String>,
    /// The replication slots that were not dropped because a running feed reads them.
    pub in_use: Vec<String>,
    /// The SQL that drops the remaining objects, if the feed's user does not own them.
    pub for_owner: Option<String>,
}
