//! Everything that can be switched off, and which model shows that it is needed.

use resumegate::Safeguards;

use crate::report::Report;
use crate::{approvals, gate, payments};

/// What the Python layer provides. These are switches in the models alone.
#[derive(Clone, Copy)]
pub(crate) struct Layer {
    /// `once` keys differ between branches.
    pub keys_per_branch: bool,
    /// A call that raised keeps its key for the task's next call of that name.
    pub keys_survive_errors: bool,
    /// Each attempt under a retry policy numbers its calls from the start.
    pub keys_survive_retries: bool,
    /// Stored tasks keep their ids when a deploy would give them others.
    pub keys_survive_deploys: bool,
    /// A step's tasks are stored with its checkpoint, and not inferred from the loaded code.
    pub stored_tasks: bool,
    /// A task that was refused a call with changed details fails, even if it catches the error.
    pub changed_call_fails_task: bool,
    /// A task's call is a twin of a result that the same task has left under another name.
    pub hold_renamed_call: bool,
    /// The results of a block that did not end well count as unseen.
    pub unsaved_is_unseen: bool,
    /// So do those of a block that is cancelled while it has the lease.
    pub cancel_leaves_unseen: bool,
    /// A call belongs to the answer that permitted it, as well as to the block that made it.
    pub calls_follow_permits: bool,
    /// A question under a used id is compared with all the calls that its run has made.
    pub hold_repeated_question: bool,
    /// A call that was declined under an earlier yes to the same question does not use this one.
    pub new_yes_needs_new_call: bool,
    /// Of the calls that have taken a permit, one that had no effect does not hide one that had.
    pub permit_stays_spent: bool,
    /// Clearing an open call does not say that it repeats no other.
    pub retry_is_no_comparison: bool,
    /// A question is not stored under a ticket that was answered since its asker read the run.
    pub insert_checks_log: bool,
    /// Storing a question's twin changes the row, so that an admission under way reads again.
    pub twin_bumps_revision: bool,
    /// An expired question keeps its row for as long as its no can be withdrawn.
    pub expiry_keeps_question: bool,
}

/// A model at given bounds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Search {
    Races(gate::Bounds),
    Payments(payments::Bounds),
    Approvals(approvals::Bounds),
}

impl Search {
    pub fn run(self, without: Option<Safeguard>) -> Report {
        match self {
            Self::Races(bounds) => gate::check(bounds, without),
            Self::Payments(bounds) => payments::check(bounds, without),
            Self::Approvals(bounds) => approvals::check(bounds, without),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Safeguard {
    pub name: &'static str,
    /// A search that is sound with it, and finds a counterexample without it.
    pub shown_by: Search,
    switch_off: fn(&mut Safeguards, &mut Layer),
}

impl Safeguard {
    pub fn search_without(self) -> Report {
        self.shown_by.run(Some(self))
    }
}

/// A search's title, and the switches as it has them.
pub(crate) fn all_but(without: Option<Safeguard>) -> (String, Safeguards, Layer) {
    let (mut core, mut layer) = (Safeguards::ALL, LAYER);
    let title = without.map_or("every safeguard on".into(), |safeguard| {
        (safeguard.switch_off)(&mut core, &mut layer);
        format!("without {}", safeguard.name)
    });
    (title, core, layer)
}

macro_rules! safeguards {
    ($($search:ident: core [$($core:ident),*], layer [$($layer:ident),*];)*) => {
        // These two stop compiling when there is a safeguard that is not listed.
        const _: Safeguards = Safeguards { $($($core: true,)*)* };
        const LAYER: Layer = Layer { $($($layer: true,)*)* };
        pub const ALL: &[Safeguard] = &[$(
            $(Safeguard {
                name: stringify!($core),
                shown_by: $search,
                switch_off: |core, _| core.$core = false,
            },)*
            $(Safeguard {
                name: stringify!($layer),
                shown_by: $search,
                switch_off: |_, layer| layer.$layer = false,
            },)*
        )*];
    };
}

const RACES: Search = Search::Races(gate::Bounds {
    workers: 2,
    steps: 1,
    cleanup: true,
    ..gate::Bounds::SMALL
});
const BREAKPOINTS: Search = Search::Races(gate::Bounds {
    workers: 2,
    forks: 0,
    breakpoints: true,
    ..gate::Bounds::SMALL
});
const PAYMENTS: Search = Search::Payments(payments::Bounds {
    width: 1,
    deploys: true,
    renames: false,
    details_only: false,
});
const RENAMES: Search = Search::Payments(payments::Bounds {
    width: 1,
    deploys: false,
    renames: true,
    details_only: true,
});
const ONE_QUESTION: Search = Search::Approvals(approvals::Bounds {
    questions: 1,
    other_details: true,
    slow_asker: true,
    renames: true,
    expiry: true,
    idempotent: true,
    identities: true,
});
const TWO_QUESTIONS: Search = Search::Approvals(approvals::Bounds {
    slow_asker: true,
    ..approvals::Bounds::SMALL
});

safeguards! {
    RACES:
        core [
            exclusive_lease, lease_expiry, compare_and_swap, fence, fenced_release, consume_once,
            same_answer, redeliver, require_ticket, hold_unsafe_task, hold_open_intent,
            replay_receipt, fork_once, prune_only_ended, prune_keeps_row
        ],
        layer [keys_per_branch];
    BREAKPOINTS: core [breakpoint_ticket], layer [];
    PAYMENTS:
        core [
            prune_spares_open_calls, keep_lost_reply, block_other_keys, hold_twin,
            finish_calls_first, safe_as_it_ran, same_code, withdraw_only_unused,
            finish_answer_first, key_expires, same_details
        ],
        layer [keys_survive_errors, keys_survive_retries, keys_survive_deploys, stored_tasks,
 changed_call_fails_task];
    RENAMES: core [block_after_doubt], layer [hold_renamed_call];
    ONE_QUESTION:
        core [
            known_question, resend_only, permit_needs_yes, permit_binds_details, permit_once,
            permit_ends_with_block, list_unused_permit, give_back
        ],
        layer [expiry_keeps_question, new_yes_needs_new_call, permit_stays_spent, insert_checks_log];
    TWO_QUESTIONS:
        core [],
        layer [
            unsaved_is_unseen, cancel_leaves_unseen, calls_follow_permits, hold_repeated_question,
            retry_is_no_comparison, twin_bumps_revision
        ];
}
