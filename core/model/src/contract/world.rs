//! The runtime's states and steps.

use stateright::{Model, Property};

use super::{Bounds, Fault, MAX_RESUMES};

/// What survives a crash, of the current branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Log {
    /// How many tasks have a checkpoint.
    pub recorded: u8,
    pub answer: Option<u8>,
    pub holds_invalid_state: bool,
}

/// Ghost state. Sets of tasks are bit masks, and concern the current branch with its prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Observer {
    pub fired: u16,
    pub fired_twice: u16,
    /// The run itself, having gone on after a pause or a crash, fired a recorded task, or ran a
    /// task without the results before it.
    pub left_the_prefix: bool,
    pub consumptions: u8,
    /// For each branch, the answer that was sent, and the one that its gated task ran with.
    pub sent: [Option<u8>; MAX_RESUMES],
    pub used: [Option<u8>; MAX_RESUMES],
    /// The log that the last recovery read, and the task that it chose.
    pub last_recovery: Option<(Log, u8)>,
    pub recoveries_differ: bool,
}

/// A second process that answers the same question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Racer {
    Away,
    /// It found the question open, and will act on that whatever happens meanwhile.
    HasRead,
    Done,
}

/// The tasks before this one, as a set.
fn prefix(task: u8) -> u16 {
    ((1u32 << task) - 1) as u16
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Process {
    At(u8),
    Parked,
    Down,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub process: Process,
    /// The tasks whose results the process has in its working state.
    pub state: u16,
    pub racer: Racer,
    /// The question was put, and all that knew of it died with the process.
    pub question_lost: bool,
    pub log: Log,
    pub resumes: u8,
    pub crashes: u8,
    pub strays: u8,
    pub seen: Observer,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Run { task: u8, valid: bool },
    Park,
    Resume(u8),
    Fork(u8),
    Stray,
    Crash,
    Recover { at: u8 },
    RacerReads,
    RacerResumes,
}

#[derive(Clone)]
pub struct Contract {
    pub bounds: Bounds,
    pub fault: Option<Fault>,
    pub splits_co: bool,
}

impl Contract {
    /// The receiver of an idempotent effect drops every firing but the first.
    fn fire(&self, seen: &mut Observer, task: u8) {
        if !self.has(Fault::SecondRacer { idempotent: true }) {
            seen.fired_twice |= seen.fired & 1 << task;
        }
        seen.fired |= 1 << task;
    }

    pub fn gated_task(&self) -> u8 {
        self.bounds.tasks / 2
    }

    fn has(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }

    fn run(&self, world: &mut World, task: u8) {
        world.seen.left_the_prefix |= task < world.log.recorded || world.state != prefix(task);
        self.fire(&mut world.seen, task);
        world.state |= 1 << task;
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
        let from = if self.has(Fault::ReplayPrefix) {
            0
        } else {
            gated
        };
        (world.process, world.state) = (Process::At(from), prefix(from));

        world.seen.fired &= prefix(gated);
        world.seen.fired_twice &= prefix(gated);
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
            state: 0,
            racer: Racer::Away,
            question_lost: false,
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
                actions.extend((!world.question_lost).then_some(Action::Park));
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
        // Whichever of the two resumes first is called the run, and the other the racer.
        let races = matches!(self.fault, Some(Fault::SecondRacer { .. }));
        match world.racer {
            Racer::Away if races && world.process == Process::Parked => {
                actions.push(Action::RacerReads);
            }
            Racer::HasRead if world.resumes == 1 => actions.push(Action::RacerResumes),
            _ => {}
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
                    self.fire(&mut next.seen, self.gated_task());
                }
            }
            Action::RacerReads => next.racer = Racer::HasRead,
            // Its checkpoint is a sibling of the run's, so the run's own log stays as it is.
            Action::RacerResumes => {
                next.racer = Racer::Done;
                next.seen.consumptions += 1;
                self.fire(&mut next.seen, self.gated_task());
            }
            Action::Crash => {
                next.crashes += 1;
                next.question_lost |=
                    self.has(Fault::ParkInMemory) && world.process == Process::Parked;
                (next.process, next.state) = (Process::Down, 0);
            }
            Action::Recover { at } => {
                let before = next.seen.last_recovery.replace((next.log, at));
                next.seen.recoveries_differ |=
                    before.is_some_and(|(log, chosen)| log == next.log && chosen != at);
                next.process = Process::At(at);
                // Rebuilding skips the recorded tasks, and starts from the initial state.
                if !self.has(Fault::RebuildState) {
                    next.state = prefix(at);
                }
            }
        }
        Some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        super::properties::of(self)
    }
}
