//! A state of the model, and the steps out of it.

use super::ghost::Ghost;
use super::store::{Row, Store};
use super::workflow::{Answers, Checkpoint, Style, TaskId, TaskSet, MAX_WIDTH, MAX_WORKERS};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct World {
    pub style: Style,
    pub store: Store,
    pub workers: [Worker; MAX_WORKERS],
    pub faults: u8,
    pub ghost: Ghost,
}

impl World {
    pub fn holders(&self) -> impl Iterator<Item = &Holder> {
        self.workers.iter().filter_map(|worker| match worker {
            Worker::Holding(holder) => Some(holder),
            _ => None,
        })
    }
}

/// A frozen worker is one that takes no step for a while. A dead one comes back as idle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Worker {
    #[default]
    Idle,
    HasRead(Row),
    Decided(Admission),
    /// It was granted the lease, and has not yet found out otherwise.
    Holding(Holder),
}

/// What a client or an operator sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Call {
    Start,
    Answer(Answers),
    /// The gate is not told `meant_for`.
    Bare {
        meant_for: TaskId,
        value: bool,
    },
    /// A no in a map whose key is no ticket. A node that is given the map takes it for a yes.
    Mangled {
        meant_for: TaskId,
    },
    Continue {
        /// The breakpoint at which its sender saw the run, if any.
        meant_for: Option<TaskId>,
    },
    Recover,
    Fork {
        fork: u8,
        step: u8,
    },
    Retry,
    Resolve {
        task: TaskId,
        effect: bool,
    },
    Cancel,
    Prune,
}

/// A grant that is not stored yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Admission {
    pub call: Call,
    pub read: Row,
    pub row: Row,
    pub accept: Answers,
    pub deliver: TaskSet,
    pub run: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Holder {
    pub token: u8,
    /// Ghost state: another admission, or a prune, was stored after this worker's.
    pub superseded: bool,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Stage {
    /// About to store a branch's first checkpoint.
    Branch {
        fork: Option<u8>,
        step: u8,
    },
    Tasks(Checkpoint, [Next; MAX_WIDTH]),
    Release {
        settled: bool,
    },
}

/// What a task does next, with the answer that it was handed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Next {
    Ask,
    ReadReceipt(bool),
    StoreIntent(bool),
    Fire(bool),
    StoreResult(bool),
    StoreOutput(bool),
    /// The output that an operator supplied.
    StoreSupplied,
    /// Not started, because an operator resolved another task and this one is still in doubt.
    Held,
    Parked,
    Finished,
}

impl Next {
    pub fn has_stopped(self) -> bool {
        matches!(self, Self::Held | Self::Parked | Self::Finished)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Worker(usize, Move),
    Expire,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    ReadRow,
    Decide(Admission),
    /// It is refused, told to wait, or has nothing to do.
    Leave,
    Commit,
    /// The next step of the task in this slot.
    Task(u8),
    /// The next step of the holder itself.
    Proceed,
    Heartbeat,
    Raise,
    Crash,
}
