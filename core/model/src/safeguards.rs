//! Everything that can be switched off, and which model shows that it is needed.

use resumegate::Safeguards;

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
}

#[derive(Clone, Copy)]
pub struct Safeguard {
    pub name: &'static str,
    switch_off: fn(&mut Safeguards, &mut Layer),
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
    ($($list:ident: core [$($core:ident),*], layer [$($layer:ident),*];)*) => {
        // These two stop compiling when there is a safeguard that is not listed.
        const _: Safeguards = Safeguards { $($($core: true,)*)* };
        const LAYER: Layer = Layer { $($($layer: true,)*)* };
        $(pub const $list: &[Safeguard] = &[
            $(Safeguard { name: stringify!($core), switch_off: |core, _| core.$core = false },)*
            $(Safeguard { name: stringify!($layer), switch_off: |_, layer| layer.$layer = false },)*
        ];)*
    };
}

safeguards! {
    OF_RACES:
        core [
            exclusive_lease, lease_expiry, compare_and_swap, fence, fenced_release, consume_once,
            same_answer, redeliver, require_ticket, hold_unsafe_task, hold_open_intent,
            replay_receipt, fork_once, prune_only_ended, prune_keeps_row
        ],
        layer [keys_per_branch];
    OF_PAYMENTS:
        core [
            prune_spares_open_calls, keep_lost_reply, block_other_keys, hold_twin,
            finish_calls_first, safe_as_it_ran, same_code, withdraw_only_unused
        ],
        layer [keys_survive_errors, keys_survive_retries, keys_survive_deploys, stored_tasks];
}
