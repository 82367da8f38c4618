//! From a call to a stored grant: read the row, read the rest and ask the core, compare and swap.

use resumegate::{prune, unchanged, Answer, Request, View};

use super::store::{fork_ticket, Row, Store};
use super::workflow::{Answers, TaskId, TaskSet};
use super::world::{Admission, Call, Holder, Stage, Worker, World};
use super::Gate;
use crate::lease::grant;

/// Older rows of the log are read only if the request names them.
fn add_named_rows(view: &mut View, store: &Store, request: &Request) {
    let mut add = |ticket| {
        if view.accepted(ticket).is_none() {
            view.log.extend(store.logged(ticket as u8));
        }
    };
    match request {
        Request::Answer(answers) => answers.iter().for_each(|answer| add(answer.ticket)),
        Request::Fork(ticket) => add(*ticket),
        _ => {}
    }
}

impl Gate {
    /// All that can arrive. Any answer to any question ever asked may come at any time, and again.
    pub(super) fn calls(&self, world: &World) -> Vec<Call> {
        let (bounds, store) = (self.bounds, &world.store);
        let mut calls = Vec::with_capacity(48);
        calls.extend([Call::Recover, Call::Retry]);
        if !bounds.breakpoints {
            calls.push(Call::Continue { meant_for: None });
        }
        if bounds.cleanup {
            calls.extend([Call::Cancel, Call::Prune]);
        }
        let forks_made = world.ghost.forks_made.iter().filter(|&&made| made).count() as u8;
        if store.branches < bounds.runs + forks_made {
            calls.push(Call::Start);
        }
        for task in store.asked.iter() {
            let sibling = (bounds.width > 1 && store.asked.has(task + 1)).then_some(task + 1);
            calls.push(match bounds.breakpoints {
                true => Call::Continue {
                    meant_for: Some(task),
                },
                false => Call::Mangled { meant_for: task },
            });
            // A breakpoint takes no other answer than True.
            for value in [false, true]
                .into_iter()
                .filter(|&yes| yes || !bounds.breakpoints)
            {
                calls.push(Call::Answer(Answers::from_iter([(task, value)])));
                calls.push(Call::Bare {
                    meant_for: task,
                    value,
                });
                for other in sibling
                    .iter()
                    .flat_map(|&next| [(next, false), (next, true)])
                {
                    calls.push(Call::Answer(Answers::from_iter([(task, value), other])));
                }
            }
        }
        for step in (0..bounds.steps).filter(|step| store.asked.has(step * bounds.width)) {
            calls.extend((0..bounds.forks).map(|fork| Call::Fork { fork, step }));
        }
        for task in self.unfinished(store) {
            calls.extend([false, true].map(|effect| Call::Resolve { task, effect }));
        }
        calls
    }

    pub(super) fn decide(&self, view: &mut View, store: &Store, call: Call) -> Option<Admission> {
        let request = match call {
            Call::Start => Request::Start,
            Call::Answer(answers) => {
                let answer = |(task, value): (TaskId, bool)| Answer {
                    ticket: task.into(),
                    value: value.into(),
                };
                Request::Answer(answers.iter().map(answer).collect())
            }
            Call::Bare { value, .. } => Request::Bare {
                value: value.into(),
                superseded: false,
                mapping: false,
            },
            Call::Mangled { .. } => Request::Bare {
                value: 1,
                superseded: false,
                mapping: true,
            },
            Call::Continue { .. } => Request::Continue { superseded: false },
            Call::Recover => Request::Recover,
            Call::Fork { fork, .. } => Request::Fork(fork_ticket(fork).into()),
            Call::Retry => Request::Retry,
            Call::Resolve { task, effect } => Request::Resolve {
                task: self.unfinished(store).position(|other| other == task)?,
                effect,
            },
            Call::Cancel => Request::Cancel,
            Call::Prune => {
                return prune(view, 0, &self.safeguards).map(|thread| Admission {
                    call,
                    read: view.thread.into(),
                    row: thread.into(),
                    accept: Answers::default(),
                    deliver: TaskSet::default(),
                    run: false,
                })
            }
        };
        let always_read = view.log.len();
        add_named_rows(view, store, &request);
        let decision = grant(view, &request, &self.safeguards);
        view.log.truncate(always_read);
        let grant = decision?;
        // A bare answer that logs nothing is a resend, whichever question it was meant for.
        let call = match call {
            Call::Bare { value, .. } if grant.accept.is_empty() => Call::Bare {
                meant_for: 0,
                value,
            },
            Call::Continue { .. } if grant.accept.is_empty() => Call::Continue { meant_for: None },
            _ => call,
        };
        let accept = grant.accept.iter();
        Some(Admission {
            call,
            read: view.thread.into(),
            row: grant.thread.into(),
            accept: accept
                .map(|answer| {
                    (
                        answer.ticket as TaskId,
                        answer.value == 1 || self.bounds.breakpoints,
                    )
                })
                .collect(),
            deliver: grant
                .deliver
                .iter()
                .map(|&ticket| ticket as TaskId)
                .collect(),
            run: grant.run,
        })
    }

    pub(super) fn is_outdated(&self, read: Row, current: Row) -> bool {
        !unchanged(&read.thread(), &current.thread(), &self.safeguards)
    }

    /// The admission's transaction, once its comparison has passed.
    pub(super) fn commit(&self, world: &mut World, admission: Admission) -> Worker {
        let Admission {
            call,
            row,
            accept,
            deliver,
            run,
            ..
        } = admission;
        world.ghost.admitted(call, accept, world.store.head);
        for worker in &mut world.workers {
            if let Worker::Holding(holder) = worker {
                holder.superseded = true;
            }
        }
        world.store.row = row;
        for (task, value) in accept.iter() {
            world.store.logged_under[usize::from(task)] = row.token;
            world.store.answers.set(task, value);
        }
        let stage = match call {
            Call::Cancel => return Worker::Idle,
            Call::Prune => {
                let Store {
                    answers, results, ..
                } = world.store;
                let values = answers.iter().chain(results.iter());
                world.store.pruned = values.map(|(task, _)| task).collect();
                return Worker::Idle;
            }
            Call::Start => Stage::Branch {
                fork: None,
                step: 0,
            },
            Call::Fork { fork, step } => Stage::Branch {
                fork: Some(fork),
                step,
            },
            Call::Resolve {
                task,
                effect: false,
            } => self.go_on(world, deliver, Some(task), run),
            Call::Resolve { task, effect: true } => {
                let result = world.store.answers.get(task).unwrap_or(true);
                world.store.results.set(self.once_key(task), result);
                world.ghost.receipted.set(task, true);
                self.go_on(world, deliver, None, run)
            }
            Call::Retry => {
                for task in self.unfinished(&world.store).collect::<TaskSet>().iter() {
                    world.store.intents.set(self.once_key(task), false);
                    world.ghost.begun.set(task, false);
                }
                self.go_on(world, deliver, None, run)
            }
            Call::Answer(_)
            | Call::Bare { .. }
            | Call::Mangled { .. }
            | Call::Continue { .. }
            | Call::Recover => self.go_on(world, deliver, None, run),
        };
        Worker::Holding(Holder {
            token: row.token,
            superseded: false,
            stage,
        })
    }
}
