//! The decisions of resumegate: pure functions from stored state and a request to a decision.
//!
//! The Python layer reads, asks and writes. Nothing here knows LangGraph, SQL or a clock.
//!
//! # What is stored, per thread
//!
//! * One [`Thread`] row: the lease, and how its last holder ended.
//! * The log of [`Accepted`] answers and forks, one row per ticket.
//! * A [`Receipt`] per `once` key.
//! * The framework's own checkpoints, of which the gate sees a summary: the [`Task`]s of the newest
//!   one that have no stored output.
//!
//! # The protocol
//!
//! Each line is one atomic store operation. A worker may die or freeze between any two.
//!
//! | Operation | Calls | Effect |
//! |---|---|---|
//! | read | [`admit`] | Reads the row first, then tasks and log, into a [`View`]. Writes nothing. |
//! | admit | [`unchanged`] | If the row is as it was read: stores [`Grant::thread`], logs [`Grant::accept`], and for [`Request::Retry`] deletes the open intents, for [`Request::Resolve`] of an effect stores its receipt. Otherwise the worker reads again. |
//! | write | [`renew`] | Stores a task's output, a question or a checkpoint, with the renewed row. A fork's first checkpoint also logs the fork. |
//! | heartbeat | [`renew`] | Stores the renewed row alone. |
//! | intent | [`effect`], [`renew`] | On [`Effect::Call`], stores [`Receipt::Intent`]. The call is made after the commit. |
//! | receipt | [`renew`] | Stores [`Receipt::Done`]. |
//! | release | [`release`] | Ends the lease. It rides on the last write if that parks or finishes the run. |
//! | prune | [`prune`], [`unchanged`] | Stores the returned row; deletes receipts and answers, but not forks. |
//!
//! When [`renew`] or [`release`] returns `None` the operation stores nothing and the worker stops.
//! A step's tasks start only once its checkpoint is stored, and the tasks that were waiting get
//! the logged answers named in [`Grant::deliver`], never the value in the request.
//!
//! A refusal or a [`state`] counts only if the row is still [`unchanged`] after the other reads (or,
//! under a live lease, still has the same token).
//!
//! [`unchanged`], [`fence`], [`renew`] and [`release`] must be atomic with the write that they
//! guard, so the stores evaluate them as the `WHERE` and `SET` of that write's statement. A test
//! holds the SQL to these definitions.
//!
//! A fork takes two admissions. [`Request::Fork`] copies an old checkpoint and runs until the
//! question is asked again, under a new ticket; an ordinary [`Request::Answer`] then answers that.

mod admission;
mod lease;
#[cfg(feature = "python")]
mod python;
mod receipt;
mod safeguards;
mod view;

pub use admission::{admit, Answer, Decision, Grant, Policy, Refusal, Request};
pub use lease::{fence, release, renew, unchanged, Ending, Phase, Thread};
pub use receipt::{effect, prune, Effect, Receipt};
pub use safeguards::Safeguards;
pub use view::{state, Accepted, Question, State, Task, View};

/// Names one question, or one fork.
pub type Ticket = u128;
/// Names one checkpoint.
pub type CheckpointId = u128;
/// Rises with every lease on a thread.
pub type Token = u64;
/// Stands for an answer's content: equal answers have equal values.
pub type Value = u64;
/// A time or a duration on the store's clock.
pub type Millis = u64;
