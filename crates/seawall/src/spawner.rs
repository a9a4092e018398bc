//! Background tasks that survive their runtime.
//!
//! A cache can be built before there is a runtime, or in a runtime that then shuts down and drops
//! its tasks. Such a task is suspended, and starts again on the runtime of the next caller.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio_util::sync::{CancellationToken, DropGuard};

struct Task {
    start: Box<dyn Fn() -> BoxFuture<'static, ()> + Send + Sync>,
    cancellation: CancellationToken,
}

/// Cancels its task when dropped.
pub(crate) struct TaskGuard {
    _cancel: DropGuard,
    _task: Arc<Task>,
}

#[derive(Default)]
pub(crate) struct Spawner {
    suspended: Mutex<Vec<Weak<Task>>>,
    has_suspended: AtomicBool,
    task_suspended: Notify,
}

impl Spawner {
    /// Runs the future that `start` returns on the current runtime. `start` is called again if a
    /// runtime drops that future before it completes.
    pub fn supervise<F>(
        self: &Arc<Self>,
        start: impl Fn() -> F + Send + Sync + 'static,
    ) -> TaskGuard
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let start = Box::new(move || start().boxed());
        let task = Arc::new(Task { start, cancellation: CancellationToken::new() });
        self.spawn(&task);
        TaskGuard { _cancel: task.cancellation.clone().drop_guard(), _task: task }
    }

    /// Starts the suspended tasks on the current runtime. With none, this is one atomic load.
    #[inline]
    pub fn resume(self: &Arc<Self>) {
        if self.has_suspended.load(Ordering::Relaxed)
            && self.has_suspended.swap(false, Ordering::SeqCst)
        {
            let tasks = std::mem::take(&mut *self.suspended.lock());
            tasks.iter().filter_map(Weak::upgrade).for_each(|task| self.spawn(&task));
        }
    }

    /// Awaits a result of the tasks, and resumes any task whose runtime shuts down meanwhile.
    pub async fn resume_during<T>(self: &Arc<Self>, future: impl Future<Output = T>) -> T {
        let mut future = std::pin::pin!(future);
        loop {
            let task_suspended = self.task_suspended.notified();
            self.resume();
            tokio::select! {
                biased;
                output = &mut future => return output,
                () = task_suspended => {}
            }
        }
    }

    fn spawn(self: &Arc<Self>, task: &Arc<Task>) {
        let mut guard = SuspendOnDrop { spawner: self.clone(), task: Some(Arc::downgrade(task)) };
        let Ok(runtime) = Handle::try_current() else { return };
        let future = task.cancellation.clone().run_until_cancelled_owned((task.start)());
        runtime.spawn(async move {
            // A panic ends the task. On shutdown, `future` drops before `guard`, so that the
            // clean-up of the old future cannot affect its replacement.
            AssertUnwindSafe(future).catch_unwind().await.ok();
            guard.disarm();
        });
    }
}

struct SuspendOnDrop {
    spawner: Arc<Spawner>,
    task: Option<Weak<Task>>,
}

impl SuspendOnDrop {
    fn disarm(&mut self) {
        self.task = None;
    }
}

impl Drop for SuspendOnDrop {
    fn drop(&mut self) {
        if let Some(task) = self.task.take() {
            self.spawner.suspended.lock().push(task);
            self.spawner.has_suspended.store(true, Ordering::SeqCst);
            self.spawner.task_suspended.notify_waiters();
        }
    }
}
