//! What must always hold, and what must be possible for that to mean anything.

use resumegate::Receipt;
use stateright::Property;

use super::ghost::{Harm, Limit, News};
use super::world::{Action, Exit, Reply, Request, World, AGAIN};
use super::{Approvals, Bounds};
use crate::search::{keep_searching, never, reached};

type P = Property<Approvals>;

pub fn all(bounds: Bounds) -> Vec<P> {
    let mut properties = vec![
        never!("answer_has_a_question", Harm::NotAsked),
        never!("every_effect_has_its_yes", Harm::NoYes),
        never!("one_effect_for_a_yes", Harm::YesUsedTwice),
        never!("taken_back_means_unused", Harm::TakenBackUsed),
        never!("given_back_means_told", Harm::TakenBackUntold),
        never!("result_is_the_calls_own", Harm::FalseReceipt),
        never!("no_blind_repeat", Harm::BlindRepeat(None)),
        P::always("no_yes_is_lost", |model, world| {
            world
                .ghost
                .owed
                .iter()
                .all(|ticket| model.lists(&world.store, ticket))
        }),
        P::sometimes("run_pays_and_ends", |_, world| {
            has_ended(world) && world.ghost.effects.any(|it| it.news == News::Saved)
        }),
        P::sometimes("yes_is_reopened", |_, world| {
            world
                .store
                .waiting()
                .any(|(at, _)| world.ghost.was_ever_yes.has(at))
        }),
        P::sometimes("call_outlives_its_block", |_, world| {
            world.flight.is_some() && world.block.is_none()
        }),
        keep_searching(),
    ];
    if bounds.idempotent {
        properties.push(P::sometimes("late_call_races_its_successor", |_, world| {
            world.flight.is_some() && world.late.is_some()
        }));
    }
    if bounds.questions > 1 {
        properties.extend([
            P::sometimes("repeated_question_is_held", |_, world| {
                world
                    .store
                    .records
                    .any(|it| it.is(Receipt::Twin) && it.permit == AGAIN)
            }),
            P::sometimes("call_is_made_in_a_later_block", |_, world| {
                world
                    .store
                    .records
                    .any(|it| it.has_result() && it.place != Some(it.permit))
            }),
            P::sometimes("two_yeses_pay_twice", |_, world| {
                world.ghost.effects.rows().count() > 1
            }),
        ]);
    }
    if bounds.questions > 1 && bounds.renames {
        properties.push(reached!(
            "repeat_after_rename",
            Harm::BlindRepeat(Some(Limit::Renamed))
        ));
    }
    if bounds.questions > 1 && bounds.identities {
        properties.push(reached!(
            "repeat_under_other_identity",
            Harm::BlindRepeat(Some(Limit::OtherIdentity))
        ));
    }
    properties
}

/// The goal of `can_finish`: nothing is under way, and `pending()` and `stalled()` are empty.
pub fn has_ended(world: &World) -> bool {
    let store = &world.store;
    (world.block.is_none() && world.flight.is_none() && world.asking.is_none())
        && store.unfinished.is_empty()
        && !store.questions.any(|it| !it.answered)
        && !store.records.any(|it| it.is_doubt())
}

/// The steps that `can_finish` may count on. Giving a run up is no way to finish it.
pub fn helps(_: &World, action: &Action) -> bool {
    match *action {
        Action::Send(request) => !matches!(request, Request::Cancel | Request::Turn),
        Action::End(exit) => exit == Exit::Returns,
        Action::Reply(reply) => reply == Reply::Result,
        Action::StoreQuestion | Action::Begin(..) | Action::Land => true,
        Action::LeaseRunsOut | Action::Rename => true,
        _ => false,
    }
}
