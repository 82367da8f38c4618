//! What must always hold, and what must be possible for that to mean anything.

use stateright::Property;

use super::workflow::{Bounds, Style, TaskId};
use super::world::{Action, Admission, Call, Holder, Move, Next, Stage, Worker, World};
use super::Gate;
use crate::search::keep_searching;

type P = Property<Gate>;

pub fn all(bounds: Bounds) -> Vec<P> {
    let mut properties = vec![
        P::always("consume_once", |_, world| !world.ghost.harm.consumed_twice),
        P::always("answer_is_the_senders", |_, world| {
            !world.ghost.harm.answer_misapplied
        }),
        P::always("no_stale_write", |_, world| !world.ghost.harm.stale_write),
        P::always("live_lease_is_kept", |_, world| {
            !world.ghost.harm.live_lease_taken
        }),
        P::always("no_receipted_repeat", |_, world| {
            !world.ghost.harm.receipted_repeat
        }),
        P::always("no_silent_repeat", |_, world| {
            !world.ghost.harm.silent_repeat
        }),
        P::always("fork_determinism", |_, world| {
            !world.ghost.harm.fork_diverged
        }),
        P::always("cancel_is_final", |_, world| {
            !world.ghost.harm.ran_after_cancel
        }),
        P::always("pruned_means_unneeded", |_, world| {
            !world.ghost.harm.pruned_value_needed
        }),
        P::sometimes("run_finishes", is_finished),
        keep_searching(),
    ];
    if bounds.cleanup {
        properties.push(P::sometimes("values_are_pruned", |_, world| {
            !world.store.pruned.is_empty()
        }));
    }
    if bounds.workers > 1 && !bounds.breakpoints {
        properties.push(P::sometimes("approve_races_reject", approve_races_reject));
    }
    if bounds.workers > 1 && bounds.faults != Some(0) {
        properties.extend([
            P::sometimes("owner_and_stale_owner_both_run", |_, world| {
                let runs = |stale| world.holders().any(|holder| holder.superseded == stale);
                runs(true) && runs(false)
            }),
            P::sometimes("duplicate_takes_over", |_, world| {
                admissions(world).any(|admission| {
                    matches!(admission.call, Call::Answer(_))
                        && admission.accept.iter().count() == 0
                })
            }),
            P::sometimes("receipt_is_met_again", |gate, world| {
                any_task(gate, world, false, |task, next| {
                    matches!(next, Next::ReadReceipt(_)) && world.ghost.receipted.has(task)
                })
            }),
            // The limit of any gate: a call that is already under way cannot be stopped.
            P::sometimes("stale_call_fires_late", |gate, world| {
                any_task(gate, world, true, |task, next| {
                    matches!(next, Next::Fire(_)) && world.ghost.receipted.has(task)
                })
            }),
            P::sometimes("run_is_in_doubt", |gate, world| {
                world.workers.iter().all(|worker| *worker == Worker::Idle) && {
                    let view = gate.view(world.store.row, &world.store, world.style);
                    resumegate::state(&view, &gate.safeguards) == resumegate::State::InDoubt
                }
            }),
        ]);
    }
    if bounds.forks > 0 && !bounds.breakpoints {
        properties.push(P::sometimes(
            "fork_finishes_with_another_answer",
            |gate, world| {
                let answer = |task| world.ghost.answers.get(task);
                let answers = (answer(0), answer(gate.bounds.tasks_per_branch()));
                world.ghost.forks_made[0]
                    && is_finished(gate, world)
                    && answers == (Some(true), Some(false))
            },
        ));
    }
    properties
}

fn is_finished(gate: &Gate, world: &World) -> bool {
    world
        .store
        .head
        .is_some_and(|head| gate.bounds.is_end(head))
}

/// The goal of `can_finish`: the last checkpoint is stored, or an operator had cancelled the run.
pub fn has_ended(gate: &Gate, world: &World) -> bool {
    is_finished(gate, world)
        || (world.store.head.is_some() && world.ghost.cancelled == world.store.head)
}

/// The steps that `can_finish` may count on. Giving a run up is no way to finish it, nor is
/// skipping a task, and idempotent tasks must finish without an operator.
pub fn helps(world: &World, action: &Action) -> bool {
    let call = match *action {
        Action::Worker(_, Move::Crash | Move::Raise) => return false,
        Action::Worker(_, Move::Decide(admission)) => admission.call,
        _ => return true,
    };
    match call {
        Call::Answer(_) | Call::Continue { .. } => true,
        Call::Start => world.store.head.is_none(),
        Call::Retry => world.style != Style::Idempotent,
        _ => false,
    }
}

fn admissions(world: &World) -> impl Iterator<Item = &Admission> {
    world.workers.iter().filter_map(|worker| match worker {
        Worker::Decided(admission) => Some(admission),
        _ => None,
    })
}

fn approve_races_reject(_: &Gate, world: &World) -> bool {
    let pending = |value| admissions(world).any(|admission| admission.accept.get(0) == Some(value));
    pending(true) && pending(false)
}

/// Whether a task of a worker that is `stale`, or of one that is not, passes `test`.
fn any_task(gate: &Gate, world: &World, stale: bool, test: impl Fn(TaskId, Next) -> bool) -> bool {
    world.holders().any(
        |&Holder {
             superseded, stage, ..
         }| match stage {
            Stage::Tasks(at, tasks) if superseded == stale => gate
                .bounds
                .tasks(at)
                .zip(tasks)
                .any(|(task, next)| test(task, next)),
            _ => false,
        },
    )
}
