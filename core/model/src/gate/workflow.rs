//! The bounds, and the workflow that they describe.
//!
//! A branch is `steps` steps of `width` parallel tasks, which each ask a question and then have an
//! effect that depends on the answer, and one closing task, which has an effect and asks nothing.

use std::ops::Range;

use crate::set::Set;

pub const MAX_WORKERS: usize = 6;
pub const MAX_WIDTH: usize = 2;
pub const MAX_TASKS: usize = 16;
pub const MAX_FORKS: usize = 2;

/// A task of one branch. The number also serves as its ticket and its `once` key.
pub type TaskId = u8;
pub type TaskSet = Set;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bounds {
    pub workers: u8,
    pub steps: u8,
    pub width: u8,
    pub forks: u8,
    /// How many times new input may start a run on the thread.
    pub runs: u8,
    /// Crashes, exceptions and freezes that outlast the lease, together. `None` is any number.
    pub faults: Option<u8>,
    /// Whether operators may cancel and prune, at any time.
    pub cleanup: bool,
    /// Whether each question is a breakpoint before its task.
    pub breakpoints: bool,
}

impl Bounds {
    pub const SMALL: Self = Self {
        workers: 3,
        steps: 2,
        width: 1,
        forks: 1,
        runs: 1,
        faults: Some(1),
        cleanup: false,
        breakpoints: false,
    };

    pub fn validate(&self) -> Result<(), String> {
        let [workers, steps, width, forks, runs] =
            [self.workers, self.steps, self.width, self.forks, self.runs].map(usize::from);
        // Parallel tasks would share one breakpoint.
        let widest = if self.breakpoints { 1 } else { MAX_WIDTH };
        let limits = [
            ("workers", workers, 1..=MAX_WORKERS),
            ("steps", steps, 1..=MAX_TASKS),
            ("width", width, 1..=widest),
            ("forks", forks, 0..=MAX_FORKS),
            ("runs", runs, 1..=MAX_TASKS),
            (
                "(steps * width + 1) * (runs + forks)",
                (steps * width + 1) * (runs + forks),
                1..=MAX_TASKS,
            ),
        ];
        match limits
            .iter()
            .find(|(_, given, range)| !range.contains(given))
        {
            Some((name, given, range)) => Err(format!(
                "{name} is {given}; the model takes {} to {}",
                range.start(),
                range.end()
            )),
            None => Ok(()),
        }
    }

    pub(super) fn tasks_per_branch(&self) -> u8 {
        self.steps * self.width + 1
    }

    pub(super) fn tasks(&self, at: Checkpoint) -> Range<TaskId> {
        let end = (at.branch + 1) * self.tasks_per_branch();
        let first = at.branch * self.tasks_per_branch() + at.step * self.width;
        first.min(end)..(first + self.width).min(end)
    }

    pub(super) fn asks(&self, task: TaskId) -> bool {
        !(task + 1).is_multiple_of(self.tasks_per_branch())
    }

    pub(super) fn is_end(&self, at: Checkpoint) -> bool {
        at.step > self.steps
    }
}

/// Each run and each fork makes a branch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Checkpoint {
    pub branch: u8,
    pub step: u8,
}

impl Checkpoint {
    pub fn id(self) -> u16 {
        u16::from_be_bytes([self.branch, self.step])
    }
}

/// How the user wrote the tasks. Each style is an initial state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Style {
    /// Not replay-safe, and with a bare effect.
    #[default]
    Plain,
    /// Replay-safe, with the effect in `once`.
    Once,
    /// The same, with `idempotent=True`.
    Idempotent,
}

/// A yes or a no for some of the tasks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Answers {
    known: TaskSet,
    yes: TaskSet,
}

impl Answers {
    pub fn get(self, task: TaskId) -> Option<bool> {
        self.known.has(task).then(|| self.yes.has(task))
    }

    pub fn set(&mut self, task: TaskId, value: bool) {
        self.known.set(task, true);
        self.yes.set(task, value);
    }

    pub fn keep(&mut self, these: TaskSet) {
        self.known.keep(these);
        self.yes.keep(these);
    }

    pub fn iter(self) -> impl Iterator<Item = (TaskId, bool)> {
        self.known
            .iter()
            .map(move |task| (task, self.yes.has(task)))
    }
}

impl FromIterator<(TaskId, bool)> for Answers {
    fn from_iter<I: IntoIterator<Item = (TaskId, bool)>>(pairs: I) -> Self {
        let mut answers = Self::default();
        for (task, value) in pairs {
            answers.set(task, value);
        }
        answers
    }
}
