//! Implements [`Connector`] for PostgreSQL: prepares the publication and the slot, and opens the
//! stream.

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt, stream};
use pgwire_replication::Lsn;
use seawall_sql::{Database, PostgresServer};

use super::catalog::{Relation, TableHierarchy, load_catalog};
use super::control::ControlConnection;
use super::error::build_unavailable_error;
use super::identifier::build_publication_name;
use super::pgoutput::PgOutputDecoder;
use super::position::WalPosition;
use super::publication::{Publication, drop_publication};
use super::replication::{ReplicationConnection, ReplicationTarget};
use super::slot::{FeedSlots, terminate_previous_stream};
use super::stream::WalStream;
use crate::connector::{ChangeStream, Connector, ConsumerIdentity, StreamOptions};
use crate::error::Error;
use crate::event::{CapturedTable, ChangeEvent, ClearReason};
use crate::removal::Removal;

/// The site id of the connection that validates the source. No site has this id, so the connection
/// is never mistaken for a site's stream.
const VALIDATION_SITE_ID: u64 = 0;

pub(crate) struct PostgresConnector {
    database: Database,
    /// Also the prefix of the slot names.
    publication_name: String,
    /// Without Redis, the position is lost when the process exits, so the slot must not persist.
    uses_temporary_slot: bool,
}

impl Connector for PostgresConnector {
    fn validate_source<'a>(
        &'a self,
        tables: &'a [CapturedTable],
    ) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let control = self.connect_control().await?;
            let publication = Publication::load(&control, &self.publication_name).await?;
            let hierarchies = load_catalog(&control, &self.publication_name, tables).await?;
            let mut errors = publication.find_setup_errors(&hierarchies, tables);
            errors.record_result(publication.build_publish_sql(&hierarchies))?;
            errors.record_result(self.load_slots(&control).await?.ensure_capacity().await)?;
            let mut replication =
                self.connect_replication(VALIDATION_SITE_ID, "", Lsn::ZERO).await?;
            errors.record_result(replication.identify_system(&control).await)?;
            errors.into_result()
        })
    }

    fn open_stream(&self, options: StreamOptions) -> BoxFuture<'_, Result<ChangeStream, Error>> {
        self.open_wal_stream(options).boxed()
    }

    fn drop_lagging_slots(&self) -> BoxFuture<'_, Result<(), Error>> {
        Box::pin(async {
            let control = self.connect_control().await?;
            self.load_slots(&control).await?.drop_lagging_slots().await;
            Ok(())
        })
    }

    fn list_idle_slots(&self) -> BoxFuture<'_, Result<Vec<(String, u64)>, Error>> {
        Box::pin(async {
            let control = self.connect_control().await?;
            Ok(self.load_slots(&control).await?.list_idle_retention())
        })
    }

    /// Drops the idle slots. Also drops the publication, unless a slot is active.
    fn drop_objects(&self) -> BoxFuture<'_, Result<Removal, Error>> {
        Box::pin(async {
            let control = self.connect_control().await?;
            let slots = self.load_slots(&control).await?;
            let dropped_names = slots.drop_idle_slots().await?;
            let mut removal = Removal {
                dropped: dropped_names.iter().map(|name| format!("slot {name}")).collect(),
                in_use: slots.list_active_names(),
                for_owner: None,
            };
            if removal.in_use.is_empty() {
                drop_publication(&control, &self.publication_name, &mut removal).await?;
            }
            Ok(removal)
        })
    }
}

impl PostgresConnector {
    /// Returns `None` if `database` is not PostgreSQL.
    pub fn new(database: &Database, identity: &ConsumerIdentity) -> Option<Self> {
        database.postgres().map(|_| Self {
            database: database.clone(),
            publication_name: build_publication_name(identity.feed_name),
            uses_temporary_slot: !identity.has_persistent_offsets,
        })
    }

    async fn open_wal_stream(&self, options: StreamOptions) -> Result<ChangeStream, Error> {
        let control = self.connect_control().await?;
        let (publication_oid, hierarchies) = self.publish_tables(&control, &options.tables).await?;
        let schema_hashes: Vec<u64> =
            hierarchies.iter().map(TableHierarchy::compute_schema_hash).collect();

        let mut initial_events = Vec::new();
        let mut resumed = None;
        if let Some(stored) = options.resume_offset.as_deref().and_then(WalPosition::parse) {
            // If resuming fails, all caches are cleared anyway, and these events only add the
            // table names to the log.
            let changed_tables = find_changed_tables(&schema_hashes, &stored);
            initial_events
                .extend(ChangeEvent::for_changed_tables(changed_tables, ClearReason::SchemaChange));
            resumed = self.resume_replication(&control, publication_oid, stored).await?;
        }
        let is_reset = resumed.is_none();
        let (replication, mut position) = match resumed {
            Some(resumed) => resumed,
            None => self.start_with_new_slot(&control, publication_oid).await?,
        };
        // Check again now that the slot is active, when no other site can advance or replace it.
        if !self.load_slots(&control).await?.can_resume_at(&position) {
            let cause = format!("another site replaced or advanced slot {}", position.slot_name);
            return Err(build_unavailable_error(cause));
        }

        // The stream does not contain a write that began before its table was published or before
        // the slot was created. The clear covers such a write only after the write is visible.
        let changed_oids = find_changed_tables(&schema_hashes, &position)
            .flat_map(|table_index| hierarchies[table_index].list_data_relations())
            .map(Relation::oid)
            .collect();
        control.wait_for_writers(changed_oids).await?;
        position.schema_hashes = schema_hashes;
        let reset_offset = is_reset.then(|| position.to_string());
        initial_events.push(ChangeEvent::Offset(position.to_string()));

        let relations = hierarchies.iter().enumerate().flat_map(|(table_index, hierarchy)| {
            hierarchy.list_data_relations().map(move |relation| (relation.oid(), table_index))
        });
        let decoder = PgOutputDecoder::new(options.tables.clone(), relations);
        let publication_name = self.publication_name.clone();
        let wal_stream =
            WalStream::new(control, replication, decoder, publication_name, position, options);
        let batches = stream::iter([Ok(initial_events)]).chain(wal_stream.into_batches());
        Ok(ChangeStream { reset_offset, batches: batches.boxed() })
    }

    /// Creates or alters the publication until it contains all of `tables`. Returns the
    /// publication's oid, and the catalog as read after the last change.
    async fn publish_tables(
        &self,
        control: &ControlConnection,
        tables: &[CapturedTable],
    ) -> Result<(u32, Vec<TableHierarchy>), Error> {
        let mut is_retry = false;
        loop {
            // The catalog is read first. If the publication is altered between the two queries,
            // the schema hashes are then outdated, and the next probe detects the change.
            let hierarchies = load_catalog(control, &self.publication_name, tables).await?;
            let publication = Publication::load(control, &self.publication_name).await?;
            if let Some(sql) = publication.build_unpublish_sql(&hierarchies) {
                control.execute(&sql).await?;
            }
            publication.find_setup_errors(&hierarchies, tables).into_result()?;
            let Some(sql) = publication.build_publish_sql(&hierarchies)? else {
                let oid = publication.oid().expect("a missing publication requires SQL");
                return Ok((oid, hierarchies));
            };
            // The first failure is retried, because another instance may have run the same SQL.
            match control.execute(&sql).await {
                Err(error) if is_retry => return Err(error),
                Err(_) => is_retry = true,
                Ok(()) => {}
            }
        }
    }

    /// Starts replication at `position`. Returns `None` if `position` is no longer valid.
    async fn resume_replication(
        &self,
        control: &ControlConnection,
        publication_oid: u32,
        position: WalPosition,
    ) -> Result<Option<(ReplicationConnection, WalPosition)>, Error> {
        terminate_previous_stream(control, position.site_id).await?;
        let slots = self.load_slots(control).await?;
        let mut replication =
            self.connect_replication(position.site_id, &position.slot_name, position.lsn).await?;
        let wal_identity = read_wal_identity(control, &mut replication, publication_oid).await?;
        let is_valid = wal_identity == position.wal_identity
            && position.lsn <= control.query_wal_end().await?.flush_lsn
            && slots.is_idle(&position.slot_name)
            && slots.can_resume_at(&position);
        if self.uses_temporary_slot || !is_valid {
            return Ok(None);
        }
        replication.start_replication().await?;
        Ok(Some((replication, position)))
    }

    /// Creates a slot at the end of the WAL, and starts replication with a new site id.
    async fn start_with_new_slot(
        &self,
        control: &ControlConnection,
        publication_oid: u32,
    ) -> Result<(ReplicationConnection, WalPosition), Error> {
        let slots = self.load_slots(control).await?;
        let slot_name = if self.uses_temporary_slot {
            slots.generate_random_name()
        } else {
            slots.allocate_slot_name().await?
        };
        let site_id = fastrand::u64(VALIDATION_SITE_ID + 1..);
        let mut replication = self.connect_replication(site_id, &slot_name, Lsn::ZERO).await?;
        let wal_identity = read_wal_identity(control, &mut replication, publication_oid).await?;
        let lsn = replication.create_slot(control, &slot_name, self.uses_temporary_slot).await?;
        replication.start_replication().await?;
        let position =
            WalPosition { wal_identity, slot_name, site_id, lsn, schema_hashes: Vec::new() };
        Ok((replication, position))
    }

    async fn load_slots<'a>(
        &'a self,
        control: &'a ControlConnection,
    ) -> Result<FeedSlots<'a>, Error> {
        FeedSlots::load(control, &self.publication_name).await
    }

    async fn connect_control(&self) -> Result<ControlConnection, Error> {
        ControlConnection::connect(self.server()).await
    }

    async fn connect_replication(
        &self,
        site_id: u64,
        slot_name: &str,
        start_lsn: Lsn,
    ) -> Result<ReplicationConnection, Error> {
        let publication_name = &self.publication_name;
        let target = ReplicationTarget { publication_name, slot_name, site_id, start_lsn };
        ReplicationConnection::connect(self.server().address(), target).await
    }

    fn server(&self) -> &PostgresServer {
        self.database.postgres().expect("`new` checked the database type")
    }
}

/// Returns the index of each of `schema_hashes` that `position` does not contain.
fn find_changed_tables(
    schema_hashes: &[u64],
    position: &WalPosition,
) -> impl Iterator<Item = usize> {
    (0..schema_hashes.len())
        .filter(|&index| !position.schema_hashes.contains(&schema_hashes[index]))
}

/// The identity includes the publication's oid, because a slot cannot decode WAL that is older than
/// the publication.
async fn read_wal_identity(
    control: &ControlConnection,
    replication: &mut ReplicationConnection,
    publication_oid: u32,
) -> Result<String, Error> {
    Ok(format!("{}/{publication_oid}", replication.identify_system(control).await?))
}
