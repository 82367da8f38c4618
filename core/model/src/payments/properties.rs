//! What must always hold, and what must be possible for that to mean anything.

use resumegate::Receipt;
use stateright::Property;

use super::ghost::{Harm, Limit};
use super::world::{Action, At, Call, Graph, Lane, Move, World};
use super::{Bounds, Payments};
use crate::search::{keep_searching, never, reached};

type P = Property<Payments>;

pub fn all(bounds: Bounds) -> Vec<P> {
    let mut properties = vec![
        never!("paid_at_most_once", Harm::PaidTwice(None)),
        never!("paid_means_paid", Harm::FalseReceipt),
        never!("withdrawn_means_unused", Harm::WithdrawnAfterPaying),
        never!("answer_is_carried_out", Harm::AnswerDropped),
        never!("a_doubt_keeps_its_details", Harm::DoubtPruned),
        never!("a_held_run_is_in_doubt", Harm::HiddenStop),
        never!("every_grant_fences", Harm::Unfenced),
        P::sometimes("open_call_outlives_its_run", |_, world| {
            is_finished(world) && world.store.records.iter().any(|record| record.is_open())
        }),
        P::sometimes("call_is_blocked", |model, world| model.view(world).blocked),
        P::sometimes("twin_is_resolved", |_, world| {
            let mut records = world.store.records.iter();
            let is_adopted = |lane: Lane| !world.ghost.wanted[lane].made_in_step;
            records.any(|it| it.receipt == Receipt::Done && is_adopted(it.lane))
        }),
        reached!(
            "repeat_of_bare_effect",
            Harm::PaidTwice(Some(Limit::BareEffect))
        ),
        reached!(
            "repeat_of_lost_result",
            Harm::PaidTwice(Some(Limit::ResultLost))
        ),
        keep_searching(),
    ];
    if !bounds.details_only {
        properties.push(reached!(
            "repeat_without_details",
            Harm::PaidTwice(Some(Limit::NoDetails))
        ));
    }
    if bounds.renames {
        properties.push(reached!(
            "repeat_after_rename",
            Harm::PaidTwice(Some(Limit::Renamed))
        ));
    }
    if bounds.deploys {
        properties.push(P::sometimes("receipt_is_met_by_new_code", |_, world| {
            world.graph == Graph::Rewired
                && world.at(0) == At::Ready
                && world.store.records.iter().any(|it| it.has_result())
        }));
    }
    properties
}

fn is_finished(world: &World) -> bool {
    world.store.step.is_some() && world.store.tasks().next().is_none()
}

/// The goal of `can_finish`: the run is over, and no call is left open.
pub fn has_ended(world: &World) -> bool {
    (is_finished(world) || world.store.lease.cancelled)
        && !world.store.records.iter().any(|record| record.is_open())
}

/// The steps that `can_finish` may count on. Giving up a payment or a run is no way to finish it.
pub fn helps(world: &World, action: &Action) -> bool {
    match *action {
        Action::Die | Action::Restyle(_) | Action::KeysExpire => false,
        Action::RenameCall => world.renamed_call,
        Action::Regraph(graph) => graph == Graph::Same,
        Action::Task(lane, step) => match (step, world.at(lane)) {
            (Move::Fail, At::Raised(_)) => true,
            (Move::Finish, At::Raised(_)) => false,
            (Move::Fail | Move::Raise { .. } | Move::LoseResult, _) => false,
            _ => true,
        },
        Action::Send(Call::Start) => world.store.step.is_none(),
        Action::Send(Call::Cancel | Call::Prune | Call::Withdraw(_)) => false,
        // An operator's output is the only way on from a bare effect, or from a pruned result.
        Action::Send(Call::Resolve {
            lane,
            effect: false,
        }) => {
            let mut tasks = world.store.tasks();
            tasks.any(|(it, task)| it == lane && task.ran_unsafe)
                || world
                    .store
                    .records
                    .iter()
                    .any(|it| it.lane == lane && it.pruned)
        }
        _ => true,
    }
}
