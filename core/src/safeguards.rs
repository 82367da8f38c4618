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
    /// A lost reply leaves its call open, even if the workflow catches the error.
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
    };
}
