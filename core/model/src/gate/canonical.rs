//! One representative for all states that differ only in names, or in what is never read again.
//!
//! Workers are interchangeable. The core only increments and compares revisions and tokens, so
//! they are renumbered. That keeps the graph finite under any number of deliveries and takeovers.

use super::store::{Row, Store};
use super::workflow::TaskSet;
use super::world::{Stage, Worker, World};
use super::Gate;

/// Below every token in use, and above 0, which marks a ticket that is not logged.
const STALE_TOKEN: u8 = 1;

pub fn canonical(mut world: World, gate: &Gate) -> World {
    forget_the_past(&mut world, gate);
    renumber_revisions(&mut world);
    // A prune that resets the row makes tokens fall, and then their values matter.
    if gate.safeguards.prune_keeps_row {
        merge_old_tokens(&mut world.store, gate);
        renumber_tokens(&mut world);
    }
    world.workers[..gate.bounds.workers.into()].sort_unstable();
    world
}

/// A checkpoint never becomes the newest again, so once no worker is at it, its tasks' receipts
/// are never read again.
fn forget_the_past(world: &mut World, gate: &Gate) {
    let held = world.holders().filter_map(|holder| match holder.stage {
        Stage::Tasks(at, _) => Some(at),
        _ => None,
    });
    let checkpoints = held.chain(world.store.head);
    let in_reach: TaskSet = checkpoints.flat_map(|at| gate.bounds.tasks(at)).collect();
    let World { store, ghost, .. } = world;
    store.pruned.keep(in_reach);
    ghost.begun.keep(in_reach);
    ghost.receipted.keep(in_reach);
    if gate.keys_per_branch {
        store.intents.keep(in_reach);
        store.results.keep(in_reach);
    }
}

/// All that is asked of an old answer's token is whether it is below `since`.
fn merge_old_tokens(store: &mut Store, gate: &Gate) {
    let at_head = store.head.map_or(0..0, |head| gate.bounds.tasks(head));
    let logged = store.logged_under.into_iter().filter(|&token| token != 0);
    let oldest = logged.min().unwrap_or(0);
    for (ticket, token) in (0..).zip(&mut store.logged_under) {
        if (1..store.row.since).contains(token) && !at_head.contains(&ticket) {
            *token = oldest;
        }
    }
}

fn renumber_revisions(world: &mut World) {
    let current = world.store.row;
    for worker in &mut world.workers {
        match worker {
            Worker::Idle => {}
            Worker::HasRead(read) => read.revision = (read.revision == current.revision).into(),
            Worker::Decided(admission) => {
                let rise = admission.row.revision - admission.read.revision;
                admission.read.revision = (admission.read.revision == current.revision).into();
                admission.row.revision = admission.read.revision + rise;
            }
            Worker::Holding(_) => {}
        }
    }
    world.store.row.revision = 1;
}

fn renumber_tokens(world: &mut World) {
    let current = world.store.row;
    let mut in_use = 0_u128;
    each_stored_token(world, |token| in_use |= 1 << *token);
    let rank = |token: u8| STALE_TOKEN + 1 + (in_use & ((1 << token) - 1)).count_ones() as u8;
    each_stored_token(world, |token| *token = rank(*token));
    for worker in &mut world.workers {
        if let Worker::Holding(holder) = worker {
            let is_newest = holder.token == current.token;
            holder.token = if is_newest {
                rank(holder.token)
            } else {
                STALE_TOKEN
            };
        }
    }
}

fn each_stored_token(world: &mut World, mut visit: impl FnMut(&mut u8)) {
    let logged = world.store.logged_under.iter_mut();
    logged.filter(|token| **token != 0).for_each(&mut visit);
    let mut visit_row = |row: &mut Row| {
        visit(&mut row.token);
        visit(&mut row.since);
    };
    visit_row(&mut world.store.row);
    for worker in &mut world.workers {
        match worker {
            Worker::HasRead(read) => visit_row(read),
            Worker::Decided(admission) => {
                visit_row(&mut admission.read);
                visit_row(&mut admission.row);
            }
            Worker::Idle | Worker::Holding(_) => {}
        }
    }
}
