//! Which steps are possible in a state, and where each leads.

use stateright::{Model, Property};

use super::canonical::canonical;
use super::holder::GIVE_UP;
use super::workflow::Style;
use super::world::{Action, Admission, Holder, Move, Next, Stage, Worker, World};
use super::{properties, Gate};
use crate::lease::NOW_MS;

impl Model for Gate {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let start = |style| {
            canonical(
                World {
                    style,
                    ..World::default()
                },
                self,
            )
        };
        [Style::Plain, Style::Once, Style::Idempotent]
            .map(start)
            .into()
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        let may_fail = self.bounds.faults.is_none_or(|most| world.faults < most);
        let workers = &world.workers[..self.bounds.workers.into()];
        for (index, worker) in workers.iter().enumerate() {
            if workers[..index].contains(worker) {
                continue;
            }
            let mut offer = |step| actions.push(Action::Worker(index, step));
            match worker {
                Worker::Idle => offer(Move::ReadRow),
                Worker::HasRead(row) => {
                    let mut view = self.view(*row, &world.store, world.style);
                    let calls = self.calls(world).into_iter();
                    let granted =
                        calls.filter_map(|call| self.decide(&mut view, &world.store, call));
                    granted
                        .map(Move::Decide)
                        .chain([Move::Leave])
                        .for_each(offer);
                }
                Worker::Decided(_) => offer(Move::Commit),
                Worker::Holding(holder) => holder_moves(holder, may_fail, offer),
            }
        }
        let runs_out = u64::from(world.store.row.expires_ms) > NOW_MS;
        if runs_out && (may_fail || !has_owner(world)) {
            actions.push(Action::Expire);
        }
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        Some(canonical(self.apply(world, action), self))
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties::all(self.bounds)
    }
}

fn has_owner(world: &World) -> bool {
    world.holders().any(|holder| !holder.superseded)
}

fn holder_moves(holder: &Holder, may_fail: bool, mut offer: impl FnMut(Move)) {
    match holder.stage {
        Stage::Tasks(_, tasks) if tasks.iter().any(|next| *next != Next::Finished) => {
            let busy = (0..).zip(tasks).filter(|(_, next)| !next.has_stopped());
            busy.for_each(|(slot, _)| offer(Move::Task(slot)));
        }
        _ => offer(Move::Proceed),
    }
    offer(Move::Heartbeat);
    if may_fail {
        offer(Move::Crash);
        if holder.stage != GIVE_UP {
            offer(Move::Raise);
        }
    }
}

impl Gate {
    /// One step, with workers and tokens keeping their real names.
    pub(super) fn apply(&self, before: &World, action: Action) -> World {
        let mut world = *before;
        let is_fault = match action {
            Action::Expire => {
                world.store.row.expires_ms = NOW_MS as u8;
                world.ghost.lease_is_live = false;
                has_owner(before)
            }
            Action::Worker(index, step) => {
                world.workers[index] = self.step(&mut world, before.workers[index], step);
                matches!(step, Move::Crash | Move::Raise)
            }
        };
        world.faults += u8::from(is_fault && self.bounds.faults.is_some());

        // Revisions never come back, so a comparison that would fail now will fail whenever it is
        // made, and all that its worker can do is to read again.
        let row = world.store.row;
        assert!(row.revision >= before.store.row.revision || !self.safeguards.compare_and_swap);
        for worker in &mut world.workers {
            if let Worker::HasRead(read) | Worker::Decided(Admission { read, .. }) = worker {
                if self.is_outdated(*read, row) {
                    *worker = Worker::Idle;
                }
            }
        }
        world
    }

    fn step(&self, world: &mut World, worker: Worker, step: Move) -> Worker {
        let holder = match (worker, step) {
            (_, Move::Crash | Move::Leave) => return Worker::Idle,
            (_, Move::ReadRow) => return Worker::HasRead(world.store.row),
            (_, Move::Decide(admission)) => return Worker::Decided(admission),
            (Worker::Decided(admission), _) => return self.commit(world, admission),
            (Worker::Holding(holder), _) => holder,
            _ => unreachable!("{worker:?} cannot {step:?}"),
        };
        let stage = match (step, holder.stage) {
            (Move::Raise, _) => None,
            (Move::Task(slot), _) => self.step_task(world, holder, slot),
            // A failed heartbeat cannot stop a task that is under way.
            (Move::Heartbeat, stage) => {
                self.fenced(world, holder);
                Some(stage)
            }
            (_, Stage::Release { settled }) => return self.release(world, holder, settled),
            _ => self.proceed(world, holder),
        };
        Worker::Holding(Holder {
            stage: stage.unwrap_or(GIVE_UP),
            ..holder
        })
    }
}
