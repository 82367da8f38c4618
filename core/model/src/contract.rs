//! The resume contract of "Resume Means Resume", modelled from a description of the paper's model.
//!
//! One process runs a line of tasks, the middle one behind a question. An effect and its checkpoint
//! are one step. A [`Fault`] changes what the runtime does. The properties read only what an
//! [`Observer`] saw, and that never learns which fault is on.

use stateright::{Model, Path, Property};

use crate::report::Report;
use crate::search::{keep_searching, search, Narrated, Until};

const MAX_RESUMES: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Bounds {
    pub tasks: u8,
    pub values: u8,
    /// The first answer, and the forks after it.
    pub resumes: u8,
    pub crashes: u8,
    pub strays: u8,
}

impl Bounds {
    pub const SMALL: Self = Self {
        tasks: 3,
        values: 2,
        resumes: 2,
        crashes: 2,
        strays: 1,
    };

    pub fn validate(&self) -> Result<(), String> {
        let fits = (1..=16).contains(&self.tasks)
            && self.values > 0
            && (1..=MAX_RESUMES).contains(&self.resumes.into());
        let limits = "the model takes 1 to 16 tasks, 1 to 8 resumes and at least 1 value";
        fits.then_some(()).ok_or(limits.into())
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    ReplayOnRecovery,
    IgnoreForkAnswer,
    StoreInvalid,
    NondeterministicRecovery,
    ConsumeTwice,
    ReplayPrefix,
}

pub const FAULTS: [(&str, Fault); 6] = [
    ("recovery replays finished work", Fault::ReplayOnRecovery),
    ("a fork's answer is ignored", Fault::IgnoreForkAnswer),
    ("an invalid checkpoint is stored", Fault::StoreInvalid),
    (
        "recovery decides nondeterministically",
        Fault::NondeterministicRecovery,
    ),
    ("a question is consumed twice", Fault::ConsumeTwice),
    (
        "the prefix before the question replays",
        Fault::ReplayPrefix,
    ),
];

/// Every search is exhaustive, so a property that is not listed as violated holds under the fault.
pub fn check(bounds: Bounds, fault: Option<Fault>) -> Report {
    let named = FAULTS.iter().find(|(_, known)| Some(*known) == fault);
    let title = named.map_or("no fault", |(title, _)| title);
    search(&Contract { bounds, fault }, title.into(), Until::Exhausted)
}

/// What survives a crash, of the current branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Log {
    /// How many tasks have a checkpoint.
    recorded: u8,
    answer: Option<u8>,
    holds_invalid_state: bool,
}

/// Ghost state. Sets of tasks are bit masks, and concern the current branch with its prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct Observer {
    fired: u16,
    fired_twice: u16,
    /// The run itself, having gone on after a pause or a crash, fired a recorded task.
    went_back: bool,
    consumptions: u8,
    /// For each branch, the answer that was sent, and the one that its gated task ran with.
    sent: [Option<u8>; MAX_RESUMES],
    used: [Option<u8>; MAX_RESUMES],
    /// The log that the last recovery read, and the task that it chose.
    last_recovery: Option<(Log, u8)>,
    recoveries_differ: bool,
}

impl Observer {
    fn sees_effect(&mut self, task: u8) {
        self.fired_twice |= self.fired & 1 << task;
        self.fired |= 1 << task;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Process {
    At(u8),
    Parked,
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct World {
    process: Process,
    log: Log,
    resumes: u8,
    crashes: u8,
    strays: u8,
    seen: Observer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Run { task: u8, valid: bool },
    Park,
    Resume(u8),
    Fork(u8),
    Stray,
    Crash,
    Recover { at: u8 },
}

#[derive(Clone)]
struct Contract {
    bounds: Bounds,
    fault: Option<Fault>,
}

impl Contract {
    fn gated_task(&self) -> u8 {
        self.bounds.tasks / 2
    }

    fn has(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }

    fn run(&self, world: &mut World, task: u8) {
        world.seen.went_back |= task < world.log.recorded;
        world.seen.sees_effect(task);
        if task == self.gated_task() {
            world.seen.used[usize::from(world.resumes - 1)] = world.log.answer;
        }
        world.log.recorded = world.log.recorded.max(task + 1);
        world.process = Process::At(task + 1);
    }

    /// Open a branch at the question.
    fn resume(&self, world: &mut World, value: u8) {
        let gated = self.gated_task();
        let kept = world
            .log
            .answer
            .filter(|_| self.has(Fault::IgnoreForkAnswer));
        world.log.answer = kept.or(Some(value));
        world.log.recorded = gated;
        world.process = Process::At(if self.has(Fault::ReplayPrefix) {
            0
        } else {
            gated
        });

        let prefix = (1 << gated) - 1;
        world.seen.fired &= prefix;
        world.seen.fired_twice &= prefix;
        world.seen.consumptions = 1;
        world.seen.sent[usize::from(world.resumes)] = Some(value);
        world.resumes += 1;
    }
}

impl Model for Contract {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        vec![World {
            process: Process::At(0),
            log: Log::default(),
            resumes: 0,
            crashes: 0,
            strays: 0,
            seen: Observer::default(),
        }]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        let (bounds, gated) = (self.bounds, self.gated_task());
        match world.process {
            Process::Down => {
                let recorded = world.log.recorded;
                let choices = match self.fault {
                    Some(Fault::ReplayOnRecovery) => 0..=0,
                    Some(Fault::NondeterministicRecovery) => 0..=recorded,
                    _ => recorded..=recorded,
                };
                return actions.extend(choices.map(|at| Action::Recover { at }));
            }
            Process::Parked => actions.extend((0..bounds.values).map(Action::Resume)),
            Process::At(task) if task == bounds.tasks => {}
            Process::At(task) if task == gated && world.log.answer.is_none() => {
                actions.push(Action::Park);
            }
            Process::At(task) => {
                actions.extend([true, false].map(|valid| Action::Run { task, valid }))
            }
        }
        if world.log.recorded > gated && world.resumes < bounds.resumes {
            actions.extend((0..bounds.values).map(Action::Fork));
        }
        if world.log.answer.is_some() && world.strays < bounds.strays {
            actions.push(Action::Stray);
        }
        if world.crashes < bounds.crashes {
            actions.push(Action::Crash);
        }
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = *world;
        match action {
            Action::Run { valid: false, .. } if !self.has(Fault::StoreInvalid) => return None,
            Action::Run { task, valid } => {
                self.run(&mut next, task);
                next.log.holds_invalid_state |= !valid;
            }
            Action::Park => next.process = Process::Parked,
            Action::Resume(value) | Action::Fork(value) => self.resume(&mut next, value),
            Action::Stray => {
                next.strays += 1;
                if self.has(Fault::ConsumeTwice) {
                    next.seen.consumptions = 2;
                    next.seen.sees_effect(self.gated_task());
                }
            }
            Action::Crash => {
                next.crashes += 1;
                next.process = Process::Down;
            }
            Action::Recover { at } => {
                let before = next.seen.last_recovery.replace((next.log, at));
                next.seen.recoveries_differ |=
                    before.is_some_and(|(log, chosen)| log == next.log && chosen != at);
                next.process = Process::At(at);
            }
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        type P = Property<Contract>;
        vec![
            P::always("PC", |_, world| !world.seen.went_back),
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
            P::always("CO", |model, World { seen, .. }| {
                seen.consumptions <= 1 && seen.fired_twice & 1 << model.gated_task() == 0
            }),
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
        ]
    }
}

impl Narrated for Contract {
    fn narrate(&self, path: Path<World, Action>) -> Vec<String> {
        let tell = |action| match action {
            Action::Run { task, valid: true } => format!("task {task} fires and is recorded"),
            Action::Run { task, .. } => format!("task {task} fires and records an invalid state"),
            Action::Park => format!("the run parks before task {}", self.gated_task()),
            Action::Resume(value) => format!("the question is answered with {value}"),
            Action::Fork(value) => format!("the question is forked with {value}"),
            Action::Stray => "a duplicate of the answer arrives".into(),
            Action::Crash => "the process crashes".into(),
            Action::Recover { at } => format!("recovery goes on at task {at}"),
        };
        path.into_actions().into_iter().map(tell).collect()
    }
}
