//! `once` calls: when one may begin, what an error leaves behind, and when records may be dropped.

use crate::{state, Millis, Safeguards, State, Thread, View};

/// What is stored under one `once` key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Receipt {
    /// The call was about to be made, and may or may not have been. It is *open*: a fact of the
    /// thread, whatever becomes of its task, until a result, a lookup or an operator settles it.
    Intent { idempotent: bool },
    /// The call was not made, because it may be an [`Receipt::Unseen`] one under another key.
    Twin,
    /// It has a result, which the workflow may not have been given, or may not have kept.
    Unseen,
    /// Its result is stored.
    Done,
}

/// A call that wants to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub idempotent: bool,
    /// Nothing tells its details from those that are stored under its key.
    pub same_details: bool,
}

/// The thread's calls under other keys. Calls under way in this worker do not count, nor do those
/// that an unfinished task will come back to by itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Others {
    /// One of the same name is an [`Receipt::Intent`].
    pub open: bool,
    /// One of any name is an [`Receipt::Intent`] that an earlier holder left. A deploy may have
    /// renamed it, and a person who has answered since may not have known of it.
    pub inherited: bool,
    /// One is [`Receipt::Unseen`], and neither name, identity nor details tell it from this call.
    pub unseen: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Store the intent (fenced), make the call, store the result (fenced).
    Call,
    /// Return the stored result.
    Replay,
    /// Fail the task: this call is in doubt.
    Hold,
    /// Fail the task: another call is in doubt.
    Block,
    /// Store [`Receipt::Twin`] and fail the task: only a person can say if it is a repeat.
    HoldAsTwin,
    /// Fail the task: its key belongs to a call with other details.
    Differs,
}

/// What a `once` call does, given what is stored under its key and under the thread's others.
pub fn effect(
    stored: Option<Receipt>,
    call: Call,
    others: Others,
    safeguards: &Safeguards,
) -> Effect {
    match stored {
        Some(Receipt::Twin) => Effect::Hold,
        Some(_) if safeguards.same_details && !call.same_details => Effect::Differs,
        Some(Receipt::Done | Receipt::Unseen) if safeguards.replay_receipt => Effect::Replay,
        Some(Receipt::Intent { idempotent: first }) => {
            // The receiver can only recognise the key if the first call carried it too.
            if safeguards.hold_open_intent && !(first && call.idempotent) {
                Effect::Hold
            } else {
                Effect::Call
            }
        }
        _ if safeguards.block_other_keys && others.open => Effect::Block,
        _ if safeguards.block_after_doubt && others.inherited => Effect::Block,
        _ if safeguards.hold_twin && others.unseen => Effect::HoldAsTwin,
        _ => Effect::Call,
    }
}

/// Whether the receiver still knows a key that was first sent `age_ms` ago, if that is known.
/// An [`Receipt::Intent`] is read as idempotent only for that long.
pub fn trusts_key(age_ms: Option<Millis>, ttl_ms: Millis, safeguards: &Safeguards) -> bool {
    !safeguards.key_expires || age_ms.is_some_and(|age_ms| age_ms < ttl_ms)
}

/// Whether a call that raised is still an [`Receipt::Intent`]. If not, it may be made again.
///
/// `before` is what its key held when it began, and `no_effect` is the user's word on the error.
pub fn stays_open(before: Option<Receipt>, no_effect: bool, safeguards: &Safeguards) -> bool {
    // That this attempt had no effect says nothing about an earlier one.
    safeguards.keep_lost_reply && (!no_effect || matches!(before, Some(Receipt::Intent { .. })))
}

/// The row to leave behind if the thread's answers and receipts may lose their values.
///
/// The row stays, so that an old answer without a ticket is still refused. The token rises, so
/// that a frozen holder cannot make a call whose result is gone.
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
