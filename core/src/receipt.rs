//! `once` calls: when one may begin, what an error leaves behind, and when records may be dropped.

use crate::{state, Millis, Safeguards, State, Thread, View};

/// What is stored under one `once` key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Receipt {
    /// The call was about to be made, and may or may not have been. It is *open*: a fact of the
    /// thread, whatever becomes of its task, until a result, a lookup or an operator settles it.
    Intent { idempotent: bool },
    /// The call raised an error that is no lost reply. It is in doubt only while its task is
    /// unfinished, so that a declined card does not block the next order.
    Failed { idempotent: bool },
    /// The call was not made, because it may be an [`Receipt::Unseen`] one under another key.
    Twin,
    /// An operator or a lookup supplied its result, which the workflow has not been given yet.
    Unseen,
    /// Its result is stored.
    Done,
}

/// The thread's calls of the same name under other keys. Calls under way in this worker do not
/// count, nor do those that an unfinished task will come back to by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Others {
    /// One is an [`Receipt::Intent`].
    pub open: bool,
    /// One is [`Receipt::Unseen`], and neither identity nor details tell it from this call.
    pub unseen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Store the intent (fenced), make the call, store the result (fenced).
    Call,
    /// Return the stored result, which is then [`Receipt::Done`].
    Replay,
    /// Fail the task: this call is in doubt.
    Hold,
    /// Fail the task: another call of this name is in doubt.
    Block,
    /// Store [`Receipt::Twin`] and fail the task: only a person can say if it is a repeat.
    HoldAsTwin,
}

/// What a `once` call does, given what is stored under its key and under its name.
pub fn effect(
    stored: Option<Receipt>,
    idempotent: bool,
    others: Others,
    safeguards: &Safeguards,
) -> Effect {
    match stored {
        Some(Receipt::Done | Receipt::Unseen) if safeguards.replay_receipt => Effect::Replay,
        Some(Receipt::Intent { idempotent: first } | Receipt::Failed { idempotent: first }) => {
            // The receiver can only recognise the key if the first call carried it too.
            if safeguards.hold_open_intent && !(first && idempotent) {
                Effect::Hold
            } else {
                Effect::Call
            }
        }
        Some(Receipt::Twin) => Effect::Hold,
        _ if safeguards.block_other_keys && others.open => Effect::Block,
        _ if safeguards.hold_twin && others.unseen => Effect::HoldAsTwin,
        _ => Effect::Call,
    }
}

/// What a call's error says about its effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Failure {
    /// The user named this error as one that means "nothing happened".
    NoEffect,
    /// The call was cut short, or its reply was lost, or the user named other errors only.
    Unknown,
    /// Any other error.
    Other,
}

/// What to store after a call raised. `before` is what its key held when the call began.
pub fn after_error(
    before: Option<Receipt>,
    failure: Failure,
    idempotent: bool,
    safeguards: &Safeguards,
) -> Option<Receipt> {
    let keeps = safeguards.keep_lost_reply;
    match (before, failure) {
        // That this attempt failed says nothing about an earlier one.
        (Some(open @ Receipt::Intent { .. }), _) if keeps => Some(open),
        (_, Failure::Unknown) if keeps => Some(Receipt::Intent { idempotent }),
        (_, Failure::NoEffect) => None,
        _ => Some(Receipt::Failed { idempotent }),
    }
}

/// The row to leave behind if the thread's answers and receipts may be deleted.
///
/// The row stays, so that an old answer without a ticket is still refused. The token rises, so
/// that a frozen holder cannot make a call whose receipt is gone.
pub fn prune(view: &View, older_than_ms: Millis, safeguards: &Safeguards) -> Option<Thread> {
    let thread = view.thread;
    let ended = matches!(
        state(view, safeguards),
        State::Finished | State::Cancelled | State::Unknown
    );
    let old = thread.expires_ms.saturating_add(older_than_ms) <= view.now_ms;
    if !old
        || (safeguards.prune_only_ended && !ended)
        || (safeguards.prune_spares_open_calls && view.open_calls > 0)
    {
        return None;
    }
    let kept = if safeguards.prune_keeps_row {
        Thread {
            token: thread.token + 1,
            ..thread
        }
    } else {
        Thread::default()
    };
    Some(Thread {
        revision: thread.revision + 1,
        ..kept
    })
}
