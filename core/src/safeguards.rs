//! Switches that let a model checker show that each safeguard is needed.

/// The Python bindings always pass [`Safeguards::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Safeguards {
    /// A live lease keeps other workers out.
    pub exclusive_lease: bool,
    /// A lease that has run out can be taken over.
    pub lease_expiry: bool,
    /// An admission is stored only if the row is as it was read.
    pub compare_and_swap: bool,
    /// A write needs the newest token.
    pub fence: bool,
    /// A release needs the newest token.
    pub fenced_release: bool,
    /// A ticket in the log is not accepted again.
    pub consume_once: bool,
    /// Only a resend of the accepted value takes a run over.
    pub same_answer: bool,
    /// A successor is handed the answers that its predecessor accepted.
    pub redeliver: bool,
    /// An answer without a ticket is refused once it could be a stale one.
    pub require_ticket: bool,
    /// A task that may have run, and is not replay-safe, holds the run.
    pub hold_unsafe_task: bool,
    /// An intent without a result holds the run, unless the call is idempotent.
    pub hold_open_intent: bool,
    /// A stored result is returned in place of a second call.
    pub replay_receipt: bool,
    /// A fork in the log is not made again.
    pub fork_once: bool,
    /// Only finished and cancelled runs are pruned.
    pub prune_only_ended: bool,
    /// Pruning keeps the token and the fact that the thread was answered.
    pub prune_keeps_row: bool,
    /// A thread with an open call is not pruned.
    pub prune_spares_open_calls: bool,
    /// An error that may have followed the effect leaves its call open, even if it is caught.
    pub keep_lost_reply: bool,
    /// While a call is open, none of its name begins under another key.
    pub block_other_keys: bool,
    /// A call that may repeat one whose result the workflow never saw waits for an operator.
    pub hold_twin: bool,
    /// New input does not drop an interrupted step in which a call began.
    pub finish_calls_first: bool,
    /// A task runs again unasked only if it was replay-safe when it ran, too.
    pub safe_as_it_ran: bool,
    /// Only code that has the stored step's nodes may continue it.
    pub same_code: bool,
    /// An answer is not withdrawn once its task may have acted on it.
    pub withdraw_only_unused: bool,
    /// An answer is accepted only for a question that was asked.
    pub known_question: bool,
    /// Continuing a run passes a breakpoint only while nothing on its thread was answered.
    pub breakpoint_ticket: bool,
    /// New input does not drop an answer that was accepted and not yet carried out.
    pub finish_answer_first: bool,
    /// A sweep sends only an answer that is still in the log.
    pub resend_only: bool,
    /// An idempotency key is trusted only for as long as the receiver keeps it.
    pub key_expires: bool,
    /// A stored call does not stand for a call with other details.
    pub same_details: bool,
    /// While an earlier holder's call is open, no new call begins, whatever its name.
    pub block_after_doubt: bool,
    /// Only a yes permits a call.
    pub permit_needs_yes: bool,
    /// A yes permits only the arguments that its question named.
    pub permit_binds_details: bool,
    /// A yes permits one call.
    pub permit_once: bool,
    /// A yes permits a call only in its own block.
    pub permit_ends_with_block: bool,
    /// A block that leaves its permit unused leaves its answer unfinished.
    pub list_unused_permit: bool,
    /// An answer whose sender got an error, before any call began, is not carried out later.
    pub give_back: bool,
}

impl Safeguards {
    /// What ships.
    pub const ALL: Self = Self {
        exclusive_lease: true,
        lease_expiry: true,
        compare_and_swap: true,
        fence: true,
        fenced_release: true,
        consume_once: true,
        same_answer: true,
        redeliver: true,
        require_ticket: true,
        hold_unsafe_task: true,
        hold_open_intent: true,
        replay_receipt: true,
        fork_once: true,
        prune_only_ended: true,
        prune_keeps_row: true,
        prune_spares_open_calls: true,
        keep_lost_reply: true,
        block_other_keys: true,
        hold_twin: true,
        finish_calls_first: true,
        safe_as_it_ran: true,
        same_code: true,
        withdraw_only_unused: true,
        known_question: true,
        breakpoint_ticket: true,
        finish_answer_first: true,
        resend_only: true,
        key_expires: true,
        same_details: true,
        block_after_doubt: true,
        permit_needs_yes: true,
        permit_binds_details: true,
        permit_once: true,
        permit_ends_with_block: true,
        list_unused_permit: true,
        give_back: true,
    };
}
