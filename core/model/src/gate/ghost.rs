//! What really happened. The gate never reads this, and this never calls the gate.

use super::workflow::{Answers, Checkpoint, TaskId, TaskSet, MAX_FORKS};
use super::world::Call;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ghost {
    /// The first answer that each question accepted.
    pub answers: Answers,
    /// The tasks whose effect was set off, with no operator's retry since.
    pub begun: TaskSet,
    /// The tasks whose result or output was ever stored.
    pub receipted: TaskSet,
    pub forks_made: [bool; MAX_FORKS],
    pub cancelled: Option<Checkpoint>,
    /// The newest holder has neither released its lease nor let it run out.
    pub lease_is_live: bool,
    pub harm: Harm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Harm {
    pub consumed_twice: bool,
    pub answer_misapplied: bool,
    pub stale_write: bool,
    pub live_lease_taken: bool,
    pub receipted_repeat: bool,
    pub silent_repeat: bool,
    pub fork_diverged: bool,
    pub ran_after_cancel: bool,
    pub pruned_value_needed: bool,
}

impl Ghost {
    /// `call` was granted, and `accepted` was logged.
    pub fn admitted(&mut self, call: Call, accepted: Answers, head: Option<Checkpoint>) {
        for (task, value) in accepted.iter() {
            match self.answers.get(task) {
                Some(_) => self.harm.consumed_twice = true,
                None => self.answers.set(task, value),
            }
        }
        // A client that is let in takes it that its own answer, to its own question, stands.
        let sent = match call {
            Call::Answer(answers) => answers,
            _ if accepted == Answers::default() => accepted,
            Call::Bare { meant_for, value } => Answers::from_iter([(meant_for, value)]),
            Call::Mangled { meant_for } => Answers::from_iter([(meant_for, false)]),
            Call::Continue { meant_for } => meant_for.iter().map(|&task| (task, true)).collect(),
            _ => Answers::default(),
        };
        self.harm.answer_misapplied |= sent
            .iter()
            .any(|(task, value)| self.answers.get(task) != Some(value))
            || accepted.iter().any(|(task, _)| sent.get(task).is_none());

        let goes_on = !matches!(
            call,
            Call::Start | Call::Fork { .. } | Call::Cancel | Call::Prune
        );
        self.harm.ran_after_cancel |= goes_on && head.is_some() && self.cancelled == head;
        self.harm.live_lease_taken |= self.lease_is_live && call != Call::Cancel;
        self.lease_is_live = !matches!(call, Call::Cancel | Call::Prune);
        if call == Call::Cancel {
            self.cancelled = head;
        }
    }

    /// Nothing stands between a worker and the effect any more: it may fire at any later time.
    pub fn effect_begun(&mut self, task: TaskId, receiver_dedups: bool) {
        self.harm.receipted_repeat |= self.receipted.has(task);
        self.harm.silent_repeat |= self.begun.has(task) && !receiver_dedups;
        self.begun.set(task, true);
    }

    /// A task behind a question fired, or stored its output, with `value` as the answer.
    pub fn answer_used(&mut self, task: TaskId, value: bool) {
        self.harm.fork_diverged |= self.answers.get(task) != Some(value);
    }

    pub fn forked(&mut self, fork: u8) {
        self.harm.fork_diverged |= std::mem::replace(&mut self.forks_made[usize::from(fork)], true);
    }
}
