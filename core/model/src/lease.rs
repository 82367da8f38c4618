//! The clock and the lease. [`Lease`] is the row of a model that follows only its newest holder.
//!
//! [`crate::gate`] shows that admissions are atomic and that a worker with a successor stores
//! nothing. So tokens, revisions and checkpoints can be renamed after every step.

use resumegate::{
    admit, release, Decision, Ending, Grant, Millis, Phase, Policy, Request, Safeguards, Thread,
    View,
};

/// The clock stands still. Time passes by moving a deadline back to it.
pub const NOW_MS: Millis = 1;
pub const POLICY: Policy = Policy {
    lease_ms: 1,
    allow_bare: false,
};
/// The name of the newest token, revision and checkpoint.
pub const NEWEST: u8 = 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Lease {
    pub phase: Phase,
    /// It has neither been released nor run out.
    pub is_live: bool,
    pub cancelled: bool,
}

impl From<Thread> for Lease {
    fn from(thread: Thread) -> Self {
        Self {
            phase: thread.phase,
            is_live: thread.expires_ms > NOW_MS,
            cancelled: thread.cancelled_at.is_some(),
        }
    }
}

impl Lease {
    pub fn thread(self) -> Thread {
        Thread {
            revision: NEWEST.into(),
            token: NEWEST.into(),
            since: NEWEST.into(),
            phase: self.phase,
            expires_ms: NOW_MS + Millis::from(self.is_live),
            answered: true,
            cancelled_at: self.cancelled.then_some(NEWEST.into()),
        }
    }

    pub fn release(&mut self, settled: bool, safeguards: &Safeguards) {
        let released = released(&self.thread(), NEWEST, settled, safeguards);
        *self = released.expect("the newest holder has no successor").into();
    }
}

/// The core's `release`, at this clock.
pub fn released(
    current: &Thread,
    token: u8,
    settled: bool,
    safeguards: &Safeguards,
) -> Option<Thread> {
    let ending = match settled {
        true => Ending::Settled,
        false => Ending::Broken,
    };
    release(current, token.into(), ending, NOW_MS, safeguards)
}

/// `None` if the core refuses, waits or observes. None of those stores anything.
pub fn grant(view: &View, request: &Request, safeguards: &Safeguards) -> Option<Grant> {
    match admit(view, request, &POLICY, safeguards) {
        Decision::Grant(grant) => Some(grant),
        _ => None,
    }
}
