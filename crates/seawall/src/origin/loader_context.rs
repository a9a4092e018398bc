//! Nested loads. A loader that reads other caches must not wait for its own key. It delegates its
//! permit while it waits, so that nested loads run even when loaders hold every permit.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, SetOnce};

use super::bulkhead::{Bulkhead, LoadPriority, Permit};

tokio::task_local!(static CURRENT: Arc<LoaderContext>);

/// A bulkhead permit, acquired directly or delegated by a waiting loader.
pub(super) struct CallSlot {
    permit: Arc<Permit>,
    _delegation: Option<OwnedSemaphorePermit>,
}

impl CallSlot {
    pub async fn acquire(
        bulkhead: &Arc<Bulkhead>,
        priority: LoadPriority,
        parent: &SetOnce<Arc<LoaderContext>>,
    ) -> Self {
        tokio::select! {
            biased;
            permit = bulkhead.acquire_permit(priority) => Self { permit: permit.into(), _delegation: None },
            Some(slot) = async { parent.wait().await.delegate_permit(bulkhead).await } => slot,
        }
    }
}

/// The task-local state of one loader call.
pub(crate) struct LoaderContext {
    slot: CallSlot,
    /// Limits the delegation of `slot` to one load at a time.
    delegation: Arc<Semaphore>,
    load_ids: Vec<u64>,
    parent: Option<Arc<Self>>,
}

impl LoaderContext {
    pub(super) fn scope<F: Future>(
        slot: CallSlot,
        load_ids: Vec<u64>,
        parent: Option<Arc<Self>>,
        future: F,
    ) -> impl Future<Output = F::Output> {
        let delegation = Arc::new(Semaphore::new(1));
        CURRENT.scope(Arc::new(Self { slot, delegation, load_ids, parent }), future)
    }

    /// The context of the current task, if the task runs a loader.
    pub fn current() -> Option<Arc<Self>> {
        CURRENT.try_with(Arc::clone).ok()
    }

    /// Whether this loader, or a loader that waits for it, is running the load `load_id`.
    pub fn is_loading(&self, load_id: u64) -> bool {
        self.find_in_ancestry(|context| context.load_ids.contains(&load_id)).is_some()
    }

    /// Waits for the permit of the nearest waiting loader that holds one of `bulkhead`.
    async fn delegate_permit(&self, bulkhead: &Arc<Bulkhead>) -> Option<CallSlot> {
        let owner = self.find_in_ancestry(|context| context.slot.permit.belongs_to(bulkhead))?;
        let delegation = owner.delegation.clone().acquire_owned().await.ok()?;
        Some(CallSlot { permit: owner.slot.permit.clone(), _delegation: Some(delegation) })
    }

    fn find_in_ancestry(&self, predicate: impl Fn(&&Self) -> bool) -> Option<&Self> {
        std::iter::successors(Some(self), |context| context.parent.as_deref()).find(predicate)
    }
}
