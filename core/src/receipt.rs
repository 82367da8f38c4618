//! `once` calls, and when their records may be dropped.

use crate::{state, Millis, Safeguards, State, Thread, View};

/// What is stored under one `once` key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Receipt {
    /// The call was about to be made. It may or may not have been.
    Intent { idempotent: bool },
    /// Its result is stored.
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    /// Store the intent (fenced), make the call, store the result (fenced).
    Call,
    /// Return the stored result.
    Replay,
    /// Fail the task: the run is in doubt.
    Hold,
}

/// What a `once` call does, given what is stored under its key.
pub fn effect(stored: Option<Receipt>, idempotent: bool, safeguards: &Safeguards) -> Effect {
    match stored {
        Some(Receipt::Done) if safeguards.replay_receipt => Effect::Replay,
        // The receiver can only recognise the key if the first call carried it too.
        Some(Receipt::Intent { idempotent: first })
            if safeguards.hold_open_intent && !(first && idempotent) =>
        {
            Effect::Hold
        }
        _ => Effect::Call,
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
    if !old || (safeguards.prune_only_ended && !ended) {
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
