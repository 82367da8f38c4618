//! What a worker does under its lease. Each step is one transaction, or one effect.

use resumegate::{effect, renew, Call, Effect, Others};

use super::store::fork_ticket;
use super::workflow::{Checkpoint, Style, TaskId, TaskSet, MAX_WIDTH};
use super::world::{Holder, Next, Stage, Worker, World};
use super::Gate;
use crate::lease::{released, NOW_MS, POLICY};

pub const GIVE_UP: Stage = Stage::Release { settled: false };

impl Gate {
    /// The fence of a write or a heartbeat. `None`: nothing is stored, and the worker gives up.
    pub(super) fn fenced(&self, world: &mut World, holder: Holder) -> Option<()> {
        let (current, token) = (world.store.row.thread(), holder.token.into());
        world.store.row = renew(&current, token, NOW_MS, POLICY.lease_ms, &self.safeguards)?.into();
        world.ghost.harm.stale_write |= holder.superseded;
        world.ghost.lease_is_live = true;
        Some(())
    }

    /// Start the unfinished tasks of the newest checkpoint.
    pub(super) fn go_on(
        &self,
        world: &mut World,
        deliver: TaskSet,
        supplied: Option<TaskId>,
        run: bool,
    ) -> Stage {
        let head = world.store.head.expect("only a stored run goes on");
        let mut tasks = [Next::Finished; MAX_WIDTH];
        for (next, task) in tasks.iter_mut().zip(self.bounds.tasks(head)) {
            let store = &world.store;
            let answer = match self.bounds.asks(task) {
                true if self.bounds.breakpoints => store.answers.get(task),
                true => store.answers.get(task).filter(|_| deliver.has(task)),
                false => Some(true),
            };
            world.ghost.harm.pruned_value_needed |=
                run && store.pruned.has(task) && !store.finished.has(task);
            *next = match answer {
                _ if store.finished.has(task) => Next::Finished,
                _ if supplied == Some(task) => Next::StoreSupplied,
                _ if !run => Next::Held,
                None if self.bounds.breakpoints => Next::Parked,
                None => Next::Ask,
                Some(value) if world.style != Style::Plain => Next::ReadReceipt(value),
                Some(value) => {
                    world.ghost.effect_begun(task, false);
                    Next::Fire(value)
                }
            };
        }
        self.after_tasks(head, tasks)
    }

    fn after_tasks(&self, at: Checkpoint, tasks: [Next; MAX_WIDTH]) -> Stage {
        let stopped = tasks.iter().all(|next| next.has_stopped());
        if stopped && tasks.contains(&Next::Held) {
            GIVE_UP
        } else if (stopped && tasks.contains(&Next::Parked)) || self.bounds.is_end(at) {
            Stage::Release { settled: true }
        } else {
            Stage::Tasks(at, tasks)
        }
    }

    pub(super) fn step_task(&self, world: &mut World, holder: Holder, slot: u8) -> Option<Stage> {
        let Stage::Tasks(at, mut tasks) = holder.stage else {
            unreachable!("no task is running");
        };
        let task = self.bounds.tasks(at).start + slot;
        let key = self.once_key(task);
        let idempotent = world.style == Style::Idempotent;
        let next = &mut tasks[usize::from(slot)];
        *next = match *next {
            Next::Ask => {
                self.fenced(world, holder)?;
                world.store.asked.set(task, true);
                Next::Parked
            }
            Next::ReadReceipt(value) => {
                match effect(
                    world.store.receipt(key, world.style),
                    Call {
                        idempotent,
                        same_details: true,
                    },
                    Others::default(),
                    &self.safeguards,
                ) {
                    Effect::Replay => Next::StoreOutput(world.store.results.get(key)?),
                    Effect::Call => Next::StoreIntent(value),
                    _ => return None,
                }
            }
            Next::StoreIntent(value) => {
                self.fenced(world, holder)?;
                world.store.intents.set(key, true);
                world.ghost.effect_begun(task, idempotent);
                Next::Fire(value)
            }
            Next::Fire(value) => {
                self.use_answer(world, task, value);
                match world.style {
                    Style::Plain => Next::StoreOutput(value),
                    _ => Next::StoreResult(value),
                }
            }
            Next::StoreResult(value) => {
                self.fenced(world, holder)?;
                world.store.results.set(key, value);
                world.ghost.receipted.set(task, true);
                Next::StoreOutput(value)
            }
            Next::StoreOutput(value) => {
                self.store_output(world, holder, task)?;
                self.use_answer(world, task, value);
                Next::Finished
            }
            Next::StoreSupplied => {
                self.store_output(world, holder, task)?;
                Next::Finished
            }
            Next::Held | Next::Parked | Next::Finished => unreachable!("the task has stopped"),
        };
        Some(self.after_tasks(at, tasks))
    }

    pub(super) fn proceed(&self, world: &mut World, holder: Holder) -> Option<Stage> {
        let checkpoint = match holder.stage {
            Stage::Branch { fork, step } => {
                self.fenced(world, holder)?;
                if let Some(fork) = fork {
                    world.store.logged_under[usize::from(fork_ticket(fork))] = holder.token;
                    world.ghost.forked(fork);
                }
                world.store.branches += 1;
                Checkpoint {
                    branch: world.store.branches - 1,
                    step,
                }
            }
            Stage::Tasks(at, _) => {
                self.fenced(world, holder)?;
                Checkpoint {
                    step: at.step + 1,
                    ..at
                }
            }
            Stage::Release { .. } => unreachable!("a release is not a fenced write"),
        };
        world.store.head = Some(checkpoint);
        world.store.finished = TaskSet::default();
        // A breakpoint is stored with its checkpoint.
        for task in self
            .bounds
            .tasks(checkpoint)
            .filter(|_| self.bounds.breakpoints)
        {
            world.store.asked.set(task, self.bounds.asks(task));
        }
        Some(self.go_on(world, TaskSet::default(), None, true))
    }

    pub(super) fn release(&self, world: &mut World, holder: Holder, settled: bool) -> Worker {
        let current = world.store.row.thread();
        if let Some(thread) = released(&current, holder.token, settled, &self.safeguards) {
            world.store.row = thread.into();
            world.ghost.harm.stale_write |= holder.superseded;
            world.ghost.lease_is_live = false;
        }
        Worker::Idle
    }

    fn store_output(&self, world: &mut World, holder: Holder, task: TaskId) -> Option<()> {
        self.fenced(world, holder)?;
        world.store.finished.set(task, true);
        world.ghost.receipted.set(task, true);
        Some(())
    }

    fn use_answer(&self, world: &mut World, task: TaskId, value: bool) {
        if self.bounds.asks(task) {
            world.ghost.answer_used(task, value);
        }
    }
}
