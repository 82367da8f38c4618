//! The decisions of resumegate: pure functions from stored state and a request to a decision.
//!
//! The Python layer reads, asks and writes. Nothing here knows LangGraph, SQL or a clock.
//!
//! # What is stored, per thread
//!
//! * One [`Thread`] row: the lease, and how its last holder ended.
//! * The log of [`Accepted`] answers and forks, one row per ticket.
//! * A [`Receipt`] per `once` key.
//! * With each of the framework's checkpoints, the [`Task`]s that it starts and whether they are
//!   replay-safe. A task that is not in that list is added to it before it may begin. The gate
//!   decides on those that have no stored output, whatever code is loaded.
//!
//! # The protocol
//!
//! Each line is one atomic store operation. A worker may die or freeze between any two.
//!
//! | Operation | Calls | Effect |
//! |---|---|---|
//! | read | [`admit`] | Reads the row first, then tasks and log, into a [`View`]. Writes nothing. |
//! | admit | [`unchanged`] | If the row is as it was read: stores [`Grant::thread`], logs [`Grant::accept`], and for [`Request::Retry`] clears the doubted intents, for [`Request::Resolve`] of an effect stores [`Receipt::Unseen`], for [`Request::Settle`] does either, and for [`Request::Withdraw`] deletes the answer. Otherwise the worker reads again. |
//! | write | [`renew`] | Stores a task's output, a question or a checkpoint, with the renewed row. A fork's first checkpoint also logs the fork. |
//! | heartbeat | [`renew`] | Stores the renewed row alone. |
//! | intent | [`consent`], [`trusts_key`], [`effect`], [`renew`] | On [`Effect::Call`], if the call has its [`Permit`] or needs none, stores [`Receipt::Intent`]. The call is made after the commit. |
//! | receipt | [`stays_open`], [`renew`] | Stores [`Receipt::Done`], or what the call's error leaves. |
//! | release | [`release`], [`after_block`] | Ends the lease. It rides on the last write if that parks or finishes the run. The block of an answer stores its [`AnswerState`] with it. |
//! | prune | [`prune`], [`unchanged`] | Stores the returned row, and puts digests in place of the values of receipts and answers. |
//!
//! When [`renew`] or [`release`] returns `None` the operation stores nothing and the worker stops.
//! A step's tasks start only once its checkpoint is stored, and the tasks that were waiting get
//! the logged answers, those named in [`Grant::deliver`] among them, never the value in the request.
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
mod permit;
#[cfg(feature = "python")]
mod python;
mod receipt;
mod safeguards;
mod view;

pub use admission::{admit, Answer, Decision, Grant, Policy, Refusal, Request};
pub use lease::{fence, release, renew, unchanged, Ending, Phase, Thread};
pub use permit::{after_block, consent, AnswerState, Block, Denial, Permit};
pub use receipt::{effect, prune, stays_open, trusts_key, Call, Effect, Others, Receipt};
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
