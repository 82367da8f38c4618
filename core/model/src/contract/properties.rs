//! The contract's safety properties, and the situations that the model ought to contain.

use stateright::Property;

use super::world::{Contract, Process, World};
use crate::search::keep_searching;

fn consumed_once(_: &Contract, world: &World) -> bool {
    world.seen.consumptions <= 1
}

fn gated_effect_once(model: &Contract, world: &World) -> bool {
    world.seen.fired_twice & 1 << model.gated_task() == 0
}

pub fn of(model: &Contract) -> Vec<Property<Contract>> {
    type P = Property<Contract>;
    let consume_once = match model.splits_co {
        true => vec![
            P::always("CO-c", consumed_once),
            P::always("CO-e", gated_effect_once),
        ],
        false => vec![P::always("CO", |model, world| {
            consumed_once(model, world) && gated_effect_once(model, world)
        })],
    };
    let mut properties = vec![
        P::always("PC", |_, world| !world.seen.left_the_prefix),
        P::always("EO", |model, World { process, seen, .. }| {
            let tasks = model.bounds.tasks;
            let none_lost = seen.fired.count_ones() == u32::from(tasks);
            seen.fired_twice == 0 && (*process != Process::At(tasks) || none_lost)
        }),
        P::always("FD", |_, World { seen, .. }| {
            let mut branches = seen.sent.iter().zip(&seen.used);
            branches.all(|(sent, used)| used.is_none() || used == sent)
        }),
        P::always("CV", |_, world| !world.log.holds_invalid_state),
    ];
    properties.extend(consume_once);
    properties.extend([
        P::always("RD", |_, world| !world.seen.recoveries_differ),
        P::sometimes(
            "finishes_with_every_bound_spent",
            |Contract { bounds, .. }, world| {
                world.process == Process::At(bounds.tasks)
                    && (world.resumes, world.crashes, world.strays)
                        == (bounds.resumes, bounds.crashes, bounds.strays)
            },
        ),
        P::sometimes("forks_differ", |_, World { seen, .. }| {
            seen.used[1].is_some() && seen.used[0] != seen.used[1]
        }),
        P::sometimes("one_log_is_recovered_twice", |_, world| {
            let last = world.seen.last_recovery;
            world.process == Process::Down && last.is_some_and(|(log, _)| log == world.log)
        }),
        keep_searching(),
    ]);
    properties
}
