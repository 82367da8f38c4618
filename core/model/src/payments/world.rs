//! A state of the model, and the steps out of it.

use resumegate::Receipt;

use super::ghost::Ghost;
use super::store::Store;

pub const MAX_WIDTH: usize = 2;

/// A line of payments. The workflow wants the same one until a checkpoint shows it as made, and
/// then the next. A step has at most one task in each lane.
pub type Lane = usize;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct World {
    pub label: Label,
    pub style: Style,
    pub graph: Graph,
    /// The loaded code gives the `once` call its second name.
    pub renamed_call: bool,
    pub store: Store,
    pub worker: Option<Worker>,
    pub ghost: Ghost,
}

impl World {
    pub fn at(&self, lane: Lane) -> At {
        match self.worker {
            Some(Worker::Running(attempts)) => attempts[lane].at,
            _ => At::Rest,
        }
    }
}

/// What a call carries, besides its name, that tells one payment from another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Label {
    #[default]
    Nothing,
    Details,
    /// The key is the payment's own, in every task and run.
    Identity,
}

/// How the loaded code pays.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Style {
    /// Not replay-safe, and with a bare effect.
    #[default]
    Plain,
    /// Replay-safe, with the effect in `once`.
    Once,
    /// The same, with `idempotent=True`.
    Idempotent,
}

pub const STYLES: [Style; 3] = [Style::Plain, Style::Once, Style::Idempotent];

/// The loaded graph, beside the one that stored the newest checkpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Graph {
    #[default]
    Same,
    /// Its edges differ, so the framework would give the step's tasks other ids.
    Rewired,
    /// It lacks the step's node.
    Renamed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Worker {
    /// About to store the first checkpoint of a run.
    Starting,
    Running([Attempt; MAX_WIDTH]),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Attempt {
    pub at: At,
    /// The number in the key of its next call.
    pub number: u8,
}

/// Where a task is in the worker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum At {
    /// There is none, or it has stored its output or its question.
    #[default]
    Rest,
    Asking,
    Ready,
    Calling {
        before: Option<Receipt>,
        landed: bool,
    },
    /// It has the call's result.
    Paid,
    Raised(Error),
    /// About to store the output that an operator supplied.
    Supplied,
    /// It failed, or was not let in.
    Stopped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Error {
    Ordinary,
    /// The gate would not make this call.
    Held,
    /// Nor would it, because of another call.
    Blocked,
    /// Nor would it, because the call has other details than it had.
    Changed,
}

/// What a checkpoint starts in one lane.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plan {
    Nothing,
    Pay,
    AskAndPay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Send(Call),
    Task(Lane, Move),
    /// With nothing in any lane, it ends the run.
    Checkpoint([Plan; MAX_WIDTH]),
    Release,
    Die,
    LeaseRunsOut,
    Restyle(Style),
    Regraph(Graph),
    RenameCall,
    /// The receiver drops the idempotency keys that it has.
    KeysExpire,
}

/// What a client or an operator sends.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Start,
    Answer(Lane),
    Recover,
    Retry,
    Resolve {
        lane: Lane,
        effect: bool,
    },
    /// Names a position in [`Store::records`].
    Settle(usize),
    Withdraw(Lane),
    Cancel,
    Prune,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Move {
    Ask,
    Begin,
    /// The task comes to a call that it has begun before, and now has other details for it.
    BeginChanged,
    /// The receiver applies the call.
    Land,
    Return,
    Raise {
        no_effect: bool,
    },
    /// The task catches the error and calls again.
    CallAgain,
    /// The task raises, and a retry policy runs it from its start.
    RunAgain,
    /// The task stores its output. After an error, that says "not paid".
    Finish,
    /// The task raises after it has the result, and a handler stores "not paid".
    LoseResult,
    Fail,
}
