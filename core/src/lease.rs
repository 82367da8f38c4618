//! The thread's row, and what its holder may do to it.

use crate::{CheckpointId, Millis, Safeguards, Token};

/// What the last holder of the lease did.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Phase {
    /// There has been none: the thread is new, or has only ever run without the gate.
    #[default]
    Ungated,
    /// It has not released the lease. It may be alive, frozen or dead.
    Running,
    /// It stopped between steps: no task was under way.
    Settled,
    /// It gave up, perhaps in the middle of a task.
    Broken,
}

/// One row per thread. The default stands for a thread that has no row yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Thread {
    /// Rises with every change to the row, and so with every fenced write.
    /// Only ever compared for equality.
    pub revision: u64,
    pub token: Token,
    pub phase: Phase,
    /// When the lease runs out, or when it was released.
    pub expires_ms: Millis,
    /// The first token of the current stretch of work. Answers accepted since then have not yet
    /// seen the run park or finish.
    pub since: Token,
    /// Whether any question on this thread was ever answered, or abandoned unanswered.
    pub answered: bool,
    /// The run is cancelled for as long as this is the newest checkpoint.
    pub cancelled_at: Option<CheckpointId>,
}

impl Thread {
    /// Whether somebody holds the lease at `now_ms`.
    pub fn is_leased(&self, now_ms: Millis, safeguards: &Safeguards) -> bool {
        safeguards.exclusive_lease
            && self.phase == Phase::Running
            && (now_ms < self.expires_ms || !safeguards.lease_expiry)
    }
}

/// How a holder ends its lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ending {
    /// The run parked or finished, and all of that is stored.
    Settled,
    /// A task raised, a write failed or the caller went away.
    Broken,
}

/// Whether a decision made from `read` may be stored, now that the row is `current`.
pub fn unchanged(read: &Thread, current: &Thread, safeguards: &Safeguards) -> bool {
    !safeguards.compare_and_swap || read.revision == current.revision
}

/// Whether the holder of `token` may write. A lease that ran out still serves until it is taken.
pub fn fence(current: &Thread, token: Token, safeguards: &Safeguards) -> bool {
    !safeguards.fence || current.token == token
}

/// The row to store with a write or a heartbeat, or `None` if the writer is fenced off.
/// It never revives a released lease.
pub fn renew(
    current: &Thread,
    token: Token,
    now_ms: Millis,
    lease_ms: Millis,
    safeguards: &Safeguards,
) -> Option<Thread> {
    fence(current, token, safeguards).then(|| Thread {
        revision: current.revision + 1,
        expires_ms: match current.phase {
            Phase::Running => now_ms.saturating_add(lease_ms),
            _ => current.expires_ms,
        },
        ..*current
    })
}

/// The row to store when the holder of `token` is done, or `None` if it has a successor.
pub fn release(
    current: &Thread,
    token: Token,
    ending: Ending,
    now_ms: Millis,
    safeguards: &Safeguards,
) -> Option<Thread> {
    (!safeguards.fenced_release || current.token == token).then(|| Thread {
        revision: current.revision + 1,
        phase: match ending {
            Ending::Settled => Phase::Settled,
            Ending::Broken => Phase::Broken,
        },
        expires_ms: now_ms,
        ..*current
    })
}
