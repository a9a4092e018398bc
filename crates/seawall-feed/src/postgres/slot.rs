//! Manages a feed's replication slots. Each site has one slot, named `seawall_<feed>_<n>`.
//!
//! All sites have the same configuration, so only a site's stored position records which slot the
//! site owns. A site without a position replaces an idle slot, which is most likely the slot that
//! the site used before it lost its Redis data. If the slot belonged to another site, the other
//! site detects that its position is invalid, clears its caches and uses the next slot name.

use pgwire_replication::Lsn;
use tokio_postgres::types::Type;

use super::control::ControlConnection;
use super::position::WalPosition;
use crate::error::Error;

/// Any running site drops an idle slot that retains more WAL than this.
const MAX_IDLE_WAL_BYTES: i64 = 1 << 30;

const MAX_SLOT_NAME_LENGTH: usize = 63;

/// Slot names are unique across the server, so the query includes the slots of other databases.
const LIST_SLOTS_SQL: &str = "\
    SELECT slot_name::text AS name, active,
        coalesce(database = current_database(), false) AS is_in_current_database,
        (confirmed_flush_lsn - '0/0')::int8 AS confirmed_lsn,
        CASE WHEN wal_status <> 'lost' THEN (pg_current_wal_lsn() - restart_lsn)::int8 END
            AS retained_bytes
    FROM pg_replication_slots WHERE slot_name ~ ('^' || $1 || '_[0-9]+$') ORDER BY 1";

const TERMINATE_CONNECTION_SQL: &str = "\
    SELECT pg_terminate_backend(pid, 2000) FROM pg_stat_activity
    WHERE application_name = $1 AND usename = current_user";

const IS_SLOT_LIMIT_REACHED_SQL: &str = "\
    SELECT count(*) >= current_setting('max_replication_slots')::int FROM pg_replication_slots";

/// Returns the `application_name` of a site's replication connection. A leader finds the previous
/// leader's connection by this name, so the name must be the same in every release.
pub(super) fn format_application_name(site_id: u64) -> String {
    format!("seawall {site_id:x}")
}

/// Terminates the replication connection of the site's previous leader, which may be paused or
/// partitioned.
pub(super) async fn terminate_previous_stream(
    control: &ControlConnection,
    site_id: u64,
) -> Result<(), Error> {
    let application_name = format_application_name(site_id);
    control.query(TERMINATE_CONNECTION_SQL, &[(&application_name, Type::TEXT)]).await.map(drop)
}

struct Slot {
    name: String,
    is_in_current_database: bool,
    is_active: bool,
    confirmed_lsn: Option<Lsn>,
    /// The size of the retained WAL. `None` if the server has removed WAL that the slot requires.
    retained_bytes: Option<i64>,
}

/// A snapshot of one feed's slots.
pub(super) struct FeedSlots<'a> {
    control: &'a ControlConnection,
    name_prefix: &'a str,
    slots: Vec<Slot>,
}

impl<'a> FeedSlots<'a> {
    pub async fn load(control: &'a ControlConnection, name_prefix: &'a str) -> Result<Self, Error> {
        let rows = control.query(LIST_SLOTS_SQL, &[(&name_prefix, Type::TEXT)]).await?;
        let slots = rows.iter().map(|row| Slot {
            name: row.get("name"),
            is_in_current_database: row.get("is_in_current_database"),
            is_active: row.get("active"),
            confirmed_lsn: row.get::<_, Option<i64>>("confirmed_lsn").map(|lsn| Lsn(lsn as u64)),
            retained_bytes: row.get("retained_bytes"),
        });
        Ok(Self { control, name_prefix, slots: slots.collect() })
    }

    pub fn list_active_names(&self) -> Vec<String> {
        self.list_local_slots()
            .filter(|slot| slot.is_active)
            .map(|slot| slot.name.clone())
            .collect()
    }

    /// Returns the name of each idle slot that retains WAL, and the size of that WAL in bytes.
    pub fn list_idle_retention(&self) -> Vec<(String, u64)> {
        self.list_idle_slots()
            .filter_map(|slot| Some((slot.name.clone(), slot.retained_bytes?.try_into().ok()?)))
            .collect()
    }

    pub fn is_idle(&self, name: &str) -> bool {
        self.list_idle_slots().any(|slot| slot.name == name)
    }

    /// Returns whether the slot of `position` still retains every change after `position`.
    pub fn can_resume_at(&self, position: &WalPosition) -> bool {
        self.list_local_slots().any(|slot| {
            slot.name == position.slot_name
                && slot.retained_bytes.is_some()
                && slot.confirmed_lsn.is_some_and(|lsn| lsn <= position.lsn)
        })
    }

    /// Fails if the feed has no slot and the server cannot create another slot.
    pub async fn ensure_capacity(&self) -> Result<(), Error> {
        let needs_slot = self.list_local_slots().next().is_none();
        if needs_slot && self.control.query_one(IS_SLOT_LIMIT_REACHED_SQL, &[]).await?.get(0) {
            return Err(Error::Setup(
                "no replication slot is available; increase max_replication_slots and restart \
                 PostgreSQL, or drop a slot"
                    .into(),
            ));
        }
        Ok(())
    }

    /// Returns a name for a temporary slot. The name is random, because instances that start at
    /// the same time would all select the same first unused name.
    pub fn generate_random_name(&self) -> String {
        let digit_count = (MAX_SLOT_NAME_LENGTH - self.name_prefix.len() - 1).min(9) as u32;
        self.find_unused_name(std::iter::repeat_with(|| {
            fastrand::u32(1000..10u32.pow(digit_count))
        }))
    }

    /// Returns a name for a persistent slot. If a slot is idle, drops that slot and returns its
    /// name. Reusing the slot itself would require decoding all the WAL that the slot retains.
    pub async fn allocate_slot_name(&self) -> Result<String, Error> {
        let Some(slot) = self.list_idle_slots().next() else {
            return Ok(self.find_unused_name(1..));
        };
        self.drop_slot(slot).await?;
        Ok(slot.name.clone())
    }

    /// Drops each idle slot that retains too much WAL, or that the server has invalidated.
    pub async fn drop_lagging_slots(&self) {
        for slot in self.list_idle_slots() {
            let is_lagging = slot.retained_bytes.is_none_or(|bytes| bytes > MAX_IDLE_WAL_BYTES);
            // The drop fails if the slot's site has just reconnected, or if another site has
            // already dropped the slot.
            if is_lagging && self.drop_slot(slot).await.is_ok() {
                tracing::warn!(
                    slot = slot.name,
                    "dropped an idle replication slot that retained over 1 GiB of WAL or was \
                     invalidated"
                );
            }
        }
    }

    /// Drops every idle slot, and returns the names of the dropped slots.
    pub async fn drop_idle_slots(&self) -> Result<Vec<String>, Error> {
        let mut dropped_names = Vec::new();
        for slot in self.list_idle_slots() {
            self.drop_slot(slot).await?;
            dropped_names.push(slot.name.clone());
        }
        Ok(dropped_names)
    }

    /// Returns the slots in the current database.
    fn list_local_slots(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| slot.is_in_current_database)
    }

    fn list_idle_slots(&self) -> impl Iterator<Item = &Slot> {
        self.list_local_slots().filter(|slot| !slot.is_active)
    }

    /// `numbers` must be an infinite iterator.
    fn find_unused_name(&self, numbers: impl Iterator<Item = u32>) -> String {
        numbers
            .map(|number| format_slot_name(self.name_prefix, number))
            .find(|name| self.slots.iter().all(|slot| slot.name != *name))
            .expect("the number of slots is finite")
    }

    async fn drop_slot(&self, slot: &Slot) -> Result<(), Error> {
        let sql = "SELECT pg_drop_replication_slot($1)";
        self.control.query(sql, &[(&slot.name, Type::NAME)]).await.map(drop)
    }
}

fn format_slot_name(name_prefix: &str, number: u32) -> String {
    format!("{name_prefix}_{number}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slot_and_application_names_match_release_0_1_0() {
        assert_eq!(format_slot_name("seawall_shop", 12), "seawall_shop_12");
        assert_eq!(format_application_name(0x5eed), "seawall 5eed");
    }
}
