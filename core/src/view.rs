//! What a worker reads before it asks, and the state of the run that follows from it.

use crate::{CheckpointId, Millis, Phase, Safeguards, Thread, Ticket, Token, Value};

/// A stored question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    pub ticket: Ticket,
    /// A pause between steps. It takes no value: continuing the run passes it.
    pub breakpoint: bool,
    /// From then on it takes no answer, and [`crate::Request::Expire`] closes it.
    pub due_ms: Option<Millis>,
}

impl Question {
    pub fn is_overdue(&self, now_ms: Millis) -> bool {
        self.due_ms.is_some_and(|due_ms| due_ms <= now_ms)
    }
}

/// A task that was stored with the newest checkpoint, and has no stored output.
///
/// If every task has its output and only the next checkpoint is missing, that remaining work is
/// one replay-safe task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Task {
    /// The questions at which it last stopped. They stay here, answered or not, until the task
    /// stores its output or its next question.
    pub waits_on: Vec<Question>,
    /// It runs tasks that the gate cannot list, so some may work while others wait.
    pub opaque: bool,
    /// The code that is loaded allows it to run again without asking.
    pub replay_safe: bool,
    /// So did the code that let it in.
    pub was_replay_safe: bool,
    /// Its `once` calls that have no result, and that it may not make again by itself.
    pub open_intents: u32,
    /// Whether it has any intent or result at all.
    pub has_receipts: bool,
    /// An effect may have begun since it was given its newest answer.
    pub acted: bool,
}

/// A row of the log: an accepted answer, a passed breakpoint or a fork.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Accepted {
    pub ticket: Ticket,
    pub value: Value,
    /// The lease under which it was logged.
    pub token: Token,
}

/// All that a decision rests on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct View {
    pub now_ms: Millis,
    pub thread: Thread,
    /// The newest checkpoint. Under a live lease only [`crate::Request::Cancel`] looks at it, and
    /// nothing looks at `tasks`.
    pub head: Option<CheckpointId>,
    pub tasks: Vec<Task>,
    /// At least the rows for the tickets in `tasks` and in the request, and those since
    /// [`Thread::since`].
    pub log: Vec<Accepted>,
    /// How many of the thread's calls are [`crate::Receipt::Intent`]s, whatever their task.
    pub open_calls: u32,
    /// A call began at the newest checkpoint, so the state may not show it yet.
    pub step_has_calls: bool,
    /// The run stopped at [`crate::Effect::Block`], and that other call is still open.
    pub blocked: bool,
    /// The loaded code cannot run the stored step: it lacks a node, or is another graph.
    pub other_code: bool,
}

/// What a client is told about a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum State {
    /// Nothing is stored.
    Unknown,
    Running,
    /// It waits for an answer, and for nothing else.
    Parked,
    /// It stopped short, and anybody may continue it.
    Interrupted,
    /// It stopped short, and continuing might repeat an effect.
    InDoubt,
    Finished,
    Cancelled,
}

impl View {
    pub fn accepted(&self, ticket: Ticket) -> Option<&Accepted> {
        self.log.iter().find(|row| row.ticket == ticket)
    }

    /// The stored questions, answered or not, each once.
    pub fn questions(&self) -> Vec<Question> {
        let mut questions = Vec::new();
        for question in self.tasks.iter().flat_map(|task| &task.waits_on) {
            if !questions.contains(question) {
                questions.push(*question);
            }
        }
        questions
    }

    /// The questions that nobody has answered.
    pub fn open_questions(&self) -> Vec<Question> {
        let mut questions = self.questions();
        questions.retain(|question| self.accepted(question.ticket).is_none());
        questions
    }

    /// Whether an earlier holder may have been in the middle of `task`.
    pub fn may_have_run(&self, task: &Task) -> bool {
        let phase = self.thread.phase;
        if task.waits_on.is_empty() {
            return phase != Phase::Settled;
        }
        let mut tickets = task.waits_on.iter().map(|question| question.ticket);
        tickets.any(|ticket| self.accepted(ticket).is_some())
            || (task.opaque && matches!(phase, Phase::Running | Phase::Broken))
    }

    /// The positions in `tasks` of those that only an operator may run again.
    pub fn doubts(&self, safeguards: &Safeguards) -> Vec<usize> {
        let held = |task: &Task| {
            let safe = task.replay_safe && (task.was_replay_safe || !safeguards.safe_as_it_ran);
            (safeguards.hold_unsafe_task && !safe)
                || (safeguards.hold_open_intent && task.open_intents > 0)
        };
        (0..self.tasks.len())
            .filter(|&at| self.may_have_run(&self.tasks[at]) && held(&self.tasks[at]))
            .collect()
    }
}

/// The state of the run.
pub fn state(view: &View, safeguards: &Safeguards) -> State {
    let can_run = |task: &Task| task.waits_on.is_empty() || view.may_have_run(task);
    if view.thread.is_leased(view.now_ms, safeguards) {
        State::Running
    } else if view.head.is_none() {
        State::Unknown
    } else if view.thread.cancelled_at == view.head {
        State::Cancelled
    } else if view.tasks.is_empty() {
        State::Finished
    } else if view.blocked || !view.doubts(safeguards).is_empty() {
        State::InDoubt
    } else if view.tasks.iter().any(can_run) {
        State::Interrupted
    } else {
        State::Parked
    }
}
