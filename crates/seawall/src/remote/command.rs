//! The commands on one key, and how a pipeline merges them.
//!
//! For a small value, the command costs more than its data. So where keys may share a command, the
//! fills of a pipeline become one script, and its reads one MGET.

use std::iter::{Chain, Repeat, repeat};
use std::sync::Arc;
use std::vec::IntoIter;

use redis::{Arg, Cmd, Pipeline, Value, cmd};

use super::compare_and_set::{Fill, build_fill};
use super::header::HEADER_BYTES;

/// An MGET returns the complete entry, so a larger fill is not merged.
const MAX_MERGED_BYTES: usize = 2 << 10;

pub(super) enum KeyCommand {
    Read,
    /// Needs no invalidation message. Unless merged, it is a GETEX, which Redis does not track.
    UntrackedRead,
    Write(Cmd),
    /// A write whose reply arrives after its own invalidation message.
    WriteThenPing(Cmd),
    /// A fill, then a tracked read of at least the header. The fill's message precedes that reply.
    Fill(Arc<Fill>),
}

/// Allocates once, since every Redis hit builds one.
pub(super) fn build_read(name: &str, key: &str) -> Cmd {
    let mut read = Cmd::with_capacity(2, name.len() + key.len());
    read.arg(name).arg(key);
    read
}

pub(super) fn build_header_read(key: &str) -> Cmd {
    let mut read = Cmd::with_capacity(4, key.len() + 12);
    read.arg("GETRANGE").arg(key).arg(0).arg(HEADER_BYTES - 1);
    read
}

impl KeyCommand {
    /// The Redis command, and the command that follows it. `is_tracked` describes the connection.
    pub fn into_commands(self, key: &str, is_tracked: bool) -> (Cmd, Option<Cmd>) {
        match self {
            Self::UntrackedRead if is_tracked => (build_read("GETEX", key), None),
            Self::Read | Self::UntrackedRead => (build_read("GET", key), None),
            Self::Write(write) => (write, None),
            Self::WriteThenPing(write) => (write, Some(cmd("PING"))),
            Self::Fill(fill) => (build_fill(&[key], &[fill]), Some(build_header_read(key))),
        }
    }

    pub fn estimate_size(&self) -> usize {
        let get_size = |arg| if let Arg::Simple(bytes) = arg { <[u8]>::len(bytes) } else { 0 };
        match self {
            Self::Read | Self::UntrackedRead => 0,
            Self::Write(write) | Self::WriteThenPing(write) => {
                write.args_iter().map(get_size).sum()
            }
            Self::Fill(fill) => fill.bytes.len(),
        }
    }

    pub fn is_read(&self) -> bool {
        matches!(self, Self::Read | Self::UntrackedRead)
    }

    pub fn can_merge(&self) -> bool {
        self.is_read() || matches!(self, Self::Fill(fill) if fill.bytes.len() <= MAX_MERGED_BYTES)
    }
}

/// Where the replies to a [`KeyCommand`] are.
#[derive(Clone, Copy)]
pub(super) enum ReplySlot {
    One,
    Two,
    MergedRead,
    MergedFill,
}

#[derive(Default)]
pub(super) struct PipelineBuilder<'a> {
    unmerged: Pipeline,
    fill_keys: Vec<&'a str>,
    fills: Vec<Arc<Fill>>,
    read_keys: Vec<&'a str>,
}

impl<'a> PipelineBuilder<'a> {
    pub fn add(
        &mut self,
        key: &'a str,
        command: KeyCommand,
        is_tracked: bool,
        may_merge: bool,
    ) -> ReplySlot {
        if !(may_merge && command.can_merge()) {
            let (first, second) = command.into_commands(key, is_tracked);
            self.unmerged.add_command(first);
            let Some(second) = second else { return ReplySlot::One };
            self.unmerged.add_command(second);
            return ReplySlot::Two;
        }
        self.read_keys.push(key);
        let KeyCommand::Fill(fill) = command else { return ReplySlot::MergedRead };
        self.fill_keys.push(key);
        self.fills.push(fill);
        ReplySlot::MergedFill
    }

    /// Returns the pipeline, and the function that splits its replies.
    pub fn build(self) -> (Pipeline, impl FnOnce(Vec<Value>) -> Replies + use<>) {
        let Self { unmerged: mut pipeline, fill_keys, fills, read_keys } = self;
        let (has_fills, has_reads) = (!fills.is_empty(), !read_keys.is_empty());
        if has_fills {
            pipeline.add_command(build_fill(&fill_keys, &fills));
        }
        if has_reads {
            pipeline.cmd("MGET").arg(read_keys);
        }
        let split_replies = move |mut replies: Vec<Value>| {
            let reads = split_by_key(replies.pop_if(|_| has_reads));
            let fills = split_by_key(replies.pop_if(|_| has_fills));
            Replies { unmerged: replies.into_iter(), fills, reads }
        };
        (pipeline, split_replies)
    }
}

type KeyReplies = Chain<IntoIter<Value>, Repeat<Value>>;

/// A reply that is not an array, such as an error, applies to every key.
fn split_by_key(reply: Option<Value>) -> KeyReplies {
    match reply.unwrap_or_default() {
        Value::Array(replies) => replies.into_iter().chain(repeat(Value::Nil)),
        reply => Vec::new().into_iter().chain(repeat(reply)),
    }
}

pub(super) struct Replies {
    unmerged: IntoIter<Value>,
    fills: KeyReplies,
    reads: KeyReplies,
}

impl Replies {
    /// The replies to a command and to the command after it. Call it in the order of `add`.
    pub fn take(&mut self, slot: ReplySlot) -> (Value, Value) {
        let (first, second) = match slot {
            ReplySlot::One => (self.unmerged.next(), None),
            ReplySlot::Two => (self.unmerged.next(), self.unmerged.next()),
            ReplySlot::MergedRead => (self.reads.next(), None),
            ReplySlot::MergedFill => (self.fills.next(), self.reads.next()),
        };
        (first.unwrap_or_default(), second.unwrap_or_default())
    }
}
