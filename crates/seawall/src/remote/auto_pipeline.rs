//! Automatic pipelining: the commands that one thread issues together are sent together.
//!
//! Routing, the circuit breaker and the timeout access shared memory and cost more than a command,
//! so a pipeline pays for them once. It is sent when its thread has no other work, with no timer.
//! A command that needs a heartbeat or has a pending invalidation is not sent; its caller retries.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::{Arc, Weak};

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use redis::Value;
use thread_local::ThreadLocal;
use tokio::runtime::{Handle, Id};
use tokio::sync::oneshot;

use super::command::{KeyCommand, PipelineBuilder};
use super::router::Router;
use crate::redis::{ReadContext, RedisResult, Shard};
use crate::time::Timestamp;

/// Small enough that Redis executes one pipeline while the next one fills.
const MAX_COMMANDS: usize = 64;

/// A pipeline that gained this many commands in one yield waits for another yield.
const MIN_GROWTH: usize = 8;

/// A larger command is not pipelined, since many of them could exceed their shared timeout.
const MAX_COMMAND_BYTES: usize = 32 << 10;

pub(super) struct Reply {
    pub context: ReadContext,
    pub sent_at: Timestamp,
    pub value: Value,
    /// The reply to the following command, if the [`KeyCommand`] has one.
    pub second_value: Value,
}

type ReplyResult = RedisResult<Reply>;

struct QueuedCommand {
    /// In [`Queue::keys`].
    key: Range<usize>,
    command: KeyCommand,
    /// Dropping it reports that the command was not sent.
    sender: oneshot::Sender<ReplyResult>,
}

#[derive(Default)]
struct Queue {
    keys: String,
    commands: Vec<QueuedCommand>,
}

impl Queue {
    fn push(&mut self, key: &str, command: KeyCommand, sender: oneshot::Sender<ReplyResult>) {
        let start = self.keys.len();
        self.keys.push_str(key);
        self.commands.push(QueuedCommand { key: start..self.keys.len(), command, sender });
    }
}

/// It lives until its replies arrive.
struct PendingPipeline {
    /// A thread can serve several runtimes, and another one may be idle.
    runtime: Id,
    /// `None` once the pipeline is sent.
    queue: Mutex<Option<Queue>>,
}

#[derive(Default)]
struct ThreadState {
    latest: Weak<PendingPipeline>,
    /// Whether the last command was issued while an earlier one was pending.
    was_concurrent: bool,
}

impl ThreadState {
    fn begin_pipeline(&mut self, runtime: Id, queue: Option<Queue>) -> Arc<PendingPipeline> {
        let pipeline = Arc::new(PendingPipeline { runtime, queue: queue.into() });
        self.latest = Arc::downgrade(&pipeline);
        pipeline
    }
}

pub(super) struct AutoPipeliner {
    router: Arc<Router>,
    threads: ThreadLocal<RefCell<ThreadState>>,
}

impl AutoPipeliner {
    pub fn new(router: Arc<Router>) -> Self {
        Self { router, threads: ThreadLocal::new() }
    }

    /// `None` if `command` was not sent. Without concurrency the caller sends a read directly,
    /// since a task would wake another thread, which can add half a round trip.
    pub async fn execute(&self, key: &str, command: KeyCommand) -> Option<ReplyResult> {
        let Some(in_flight) = command.is_read().then(|| self.try_begin_direct()).flatten() else {
            return self.enqueue(key, command).await.ok();
        };
        let node = self.router.client.find_primary(key).ok()?;
        let route = self.router.try_route(&node);
        let (tracked, context) = route.filter(|route| !self.router.is_pending(key, &route.1))?;
        let (command, _) = command.into_commands(key, context.is_tracked);
        let sent_at = Timestamp::now();
        let mut request = SpawnOnDrop(Some(Box::pin(async move {
            let _in_flight = in_flight;
            node.call(1, || tracked.connection.send_command(&command)).await
        })));
        let value = request.0.as_mut()?.await;
        request.0 = None;
        Some(value.map(|value| Reply { context, sent_at, value, second_value: Value::Nil }))
    }

    /// The result marks a direct read as pending, so that the next command detects concurrency.
    fn try_begin_direct(&self) -> Option<Arc<PendingPipeline>> {
        let mut thread = self.threads.get_or_default().borrow_mut();
        let is_idle = !thread.was_concurrent && thread.latest.strong_count() == 0;
        is_idle.then(|| thread.begin_pipeline(Handle::current().id(), None))
    }

    fn enqueue(&self, key: &str, command: KeyCommand) -> oneshot::Receiver<ReplyResult> {
        let (sender, receiver) = oneshot::channel();
        if command.estimate_size() > MAX_COMMAND_BYTES {
            return receiver;
        }
        let runtime = Handle::current();
        let mut thread = self.threads.get_or_default().borrow_mut();
        let latest = thread.latest.upgrade().filter(|pipeline| pipeline.runtime == runtime.id());
        // Without concurrency, a yield would only cost the caller a system call.
        let should_wait = thread.was_concurrent || latest.is_some();
        thread.was_concurrent = latest.is_some();
        if let Some(pipeline) = latest
            && let Some(queue) = pipeline.queue.lock().as_mut()
            && queue.commands.len() < MAX_COMMANDS
        {
            queue.push(key, command, sender);
            return receiver;
        }
        let mut queue = Queue::default();
        queue.push(key, command, sender);
        let pipeline = thread.begin_pipeline(runtime.id(), Some(queue));
        runtime.spawn(flush_queue(self.router.clone(), pipeline, should_wait));
        receiver
    }
}

async fn flush_queue(router: Arc<Router>, pipeline: Arc<PendingPipeline>, mut should_wait: bool) {
    // A busy runtime ends a yield after a few dozen tasks, although more are ready.
    let mut previous_count = 1;
    while should_wait {
        tokio::task::yield_now().await;
        let count = pipeline.queue.lock().as_ref().map_or(0, |queue| queue.commands.len());
        should_wait = (previous_count + MIN_GROWTH..MAX_COMMANDS).contains(&count);
        previous_count = count;
    }
    let Queue { keys, commands } = pipeline.queue.lock().take().unwrap_or_default();
    let table = router.client.routing_table();
    if let [shard] = &table.shards[..] {
        send_to_shard(&router, shard, !table.is_cluster, &keys, commands).await;
        return;
    }
    let mut by_shard: Vec<_> = table.shards.iter().map(|shard| (shard, Vec::new())).collect();
    for queued in commands {
        by_shard[table.find_shard_index(&keys[queued.key.clone()])].1.push(queued);
    }
    by_shard.retain(|(_, commands)| !commands.is_empty());
    let send = |(shard, commands)| send_to_shard(&router, shard, false, &keys, commands);
    join_all(by_shard.into_iter().map(send)).await;
}

async fn send_to_shard(
    router: &Router,
    shard: &Shard,
    is_one_slot: bool,
    keys: &str,
    mut commands: Vec<QueuedCommand>,
) -> Option<()> {
    let node = shard.primary.as_ref()?;
    let (tracked, context) = router.try_route(node)?;
    commands.retain(|queued| !router.is_pending(&keys[queued.key.clone()], &context));
    commands.first()?;
    // Without tracking there may be a proxy, which would send a script to its first key's server.
    let mut mergeable = commands.iter().filter(|queued| queued.command.can_merge());
    let may_merge = is_one_slot && context.is_tracked && mergeable.nth(1).is_some();
    let mut builder = PipelineBuilder::default();
    let add_command = |QueuedCommand { key, command, sender }| {
        (builder.add(&keys[key], command, context.is_tracked, may_merge), sender)
    };
    let callers: Vec<_> = commands.into_iter().map(add_command).collect();
    let (pipeline, split_replies) = builder.build();
    let sent_at = Timestamp::now();
    let replies = node.call(callers.len(), || tracked.connection.send_pipeline(&pipeline)).await;
    let mut replies = replies.map(split_replies);
    for (slot, sender) in callers {
        let reply = replies.as_mut().map_err(|error| error.clone()).map(|replies| {
            let (value, second_value) = replies.take(slot);
            Reply { context: context.clone(), sent_at, value, second_value }
        });
        sender.send(reply).ok();
    }
    Some(())
}

/// Completes a request in a task if its caller is cancelled. Otherwise callers with a shorter
/// timeout than the node's would hide a slow node from the circuit breaker.
struct SpawnOnDrop(Option<BoxFuture<'static, RedisResult<Value>>>);

impl Drop for SpawnOnDrop {
    fn drop(&mut self) {
        if let Some(request) = self.0.take()
            && let Ok(runtime) = Handle::try_current()
        {
            runtime.spawn(request);
        }
    }
}
