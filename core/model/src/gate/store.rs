//! What the database holds for the thread, packed small, and the core's view of it.

use resumegate::{Accepted, Phase, Question, Receipt, Task, Thread, View};

use super::workflow::{Answers, Checkpoint, Style, TaskId, TaskSet, MAX_FORKS, MAX_TASKS};
use super::Gate;
use crate::lease::NOW_MS;

/// A [`Thread`], packed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Row {
    pub revision: u8,
    pub token: u8,
    pub since: u8,
    pub expires_ms: u8,
    phase: u8,
    answered: bool,
    cancelled_at: Option<u16>,
}

const PHASES: [Phase; 4] = [
    Phase::Ungated,
    Phase::Running,
    Phase::Settled,
    Phase::Broken,
];

impl From<Thread> for Row {
    fn from(thread: Thread) -> Self {
        let small = |number: u64| u8::try_from(number).expect("counters stay small");
        let phase = PHASES.iter().position(|&phase| phase == thread.phase);
        Self {
            revision: small(thread.revision),
            token: small(thread.token),
            since: small(thread.since),
            expires_ms: small(thread.expires_ms),
            phase: phase.expect("a known phase") as u8,
            answered: thread.answered,
            cancelled_at: thread.cancelled_at.map(|id| id as u16),
        }
    }
}

impl Row {
    pub fn thread(self) -> Thread {
        Thread {
            revision: self.revision.into(),
            token: self.token.into(),
            since: self.since.into(),
            expires_ms: self.expires_ms.into(),
            phase: PHASES[usize::from(self.phase)],
            answered: self.answered,
            cancelled_at: self.cancelled_at.map(Into::into),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Store {
    pub row: Row,
    /// By ticket, the token under which it was logged, or 0. Forks follow the questions.
    pub logged_under: [u8; MAX_TASKS + MAX_FORKS],
    pub answers: Answers,
    pub intents: TaskSet,
    /// A result is the answer that the call was made with.
    pub results: Answers,
    /// The tasks whose answer or result has been replaced by a digest.
    pub pruned: TaskSet,
    pub head: Option<Checkpoint>,
    pub branches: u8,
    /// The tasks whose question is stored, on any branch. Clients know these tickets for ever.
    pub asked: TaskSet,
    /// The tasks of `head` whose output is stored.
    pub finished: TaskSet,
}

pub fn fork_ticket(fork: u8) -> u8 {
    MAX_TASKS as u8 + fork
}

impl Store {
    pub fn logged(&self, ticket: u8) -> Option<Accepted> {
        let token = self.logged_under[usize::from(ticket)];
        (token != 0).then(|| Accepted {
            ticket: ticket.into(),
            value: (ticket < fork_ticket(0) && self.answers.get(ticket) == Some(true)).into(),
            token: token.into(),
        })
    }

    pub fn receipt(&self, key: TaskId, style: Style) -> Option<Receipt> {
        let idempotent = style == Style::Idempotent;
        match self.results.get(key) {
            Some(_) => Some(Receipt::Done),
            None => self
                .intents
                .has(key)
                .then_some(Receipt::Intent { idempotent }),
        }
    }
}

impl Gate {
    /// In the order of [`View::tasks`].
    pub(super) fn unfinished<'a>(&self, store: &'a Store) -> impl Iterator<Item = TaskId> + 'a {
        let tasks = store.head.map_or(0..0, |head| self.bounds.tasks(head));
        tasks.filter(|&task| !store.finished.has(task))
    }

    pub(super) fn once_key(&self, task: TaskId) -> TaskId {
        match self.keys_per_branch {
            true => task,
            false => task % self.bounds.tasks_per_branch(),
        }
    }

    /// The tasks and the log as they are now, beside a row that was read earlier. Like the Python
    /// layer, it reads only those rows and receipts that ought to matter.
    pub(super) fn view(&self, row: Row, store: &Store, style: Style) -> View {
        let reads_receipts = matches!(row.thread().phase, Phase::Running | Phase::Broken);
        let describe = |task: TaskId| {
            let receipt = store
                .receipt(self.once_key(task), style)
                .filter(|_| reads_receipts);
            let question = Question {
                ticket: task.into(),
                breakpoint: self.bounds.breakpoints,
                due_ms: None,
            };
            let is_passed = question.breakpoint && store.logged(task).is_some();
            let waits = store.asked.has(task) && !is_passed;
            Task {
                waits_on: Vec::from_iter(waits.then_some(question)),
                opaque: false,
                replay_safe: style != Style::Plain,
                was_replay_safe: style != Style::Plain,
                open_intents: (receipt == Some(Receipt::Intent { idempotent: false })).into(),
                has_receipts: receipt.is_some(),
                acted: false,
            }
        };
        let mut tasks: Vec<Task> = self.unfinished(store).map(describe).collect();
        if tasks.is_empty() && store.head.is_some_and(|head| !self.bounds.is_end(head)) {
            tasks.push(Task {
                replay_safe: true,
                was_replay_safe: true,
                ..Task::default()
            });
        }
        let at_head = store.head.map_or(0..0, |head| self.bounds.tasks(head));
        let log = store.answers.iter().filter_map(|(task, _)| {
            let is_recent = store.logged_under[usize::from(task)] >= row.since;
            store
                .logged(task)
                .filter(|_| is_recent || at_head.contains(&task))
        });
        View {
            now_ms: NOW_MS,
            thread: row.thread(),
            head: store.head.map(|head| head.id().into()),
            tasks,
            log: log.collect(),
            ..View::default()
        }
    }
}
