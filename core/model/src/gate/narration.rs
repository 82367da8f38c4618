//! Tells a path in words.

use stateright::Model;

use super::canonical::canonical;
use super::holder::GIVE_UP;
use super::workflow::{Style, TaskId};
use super::world::{Action, Call, Holder, Move, Next, Stage, Worker, World};
use super::Gate;
use crate::search::Narrated;

impl Narrated for Gate {
    /// Replays the path without renaming workers or tokens, which also shows that it is a real one.
    fn retell(&self, path: &[World]) -> Vec<String> {
        let mut world = World {
            style: path[0].style,
            ..World::default()
        };
        let mut lines = vec![String::from(match world.style {
            Style::Plain => "the tasks are not replay-safe",
            Style::Once => "the tasks are replay-safe and use once()",
            Style::Idempotent => "the tasks are replay-safe and use once(idempotent=True)",
        })];
        for target in &path[1..] {
            let mut steps = Vec::new();
            self.actions(&world, &mut steps);
            let (action, next) = steps
                .into_iter()
                .map(|action| (action, self.apply(&world, action)))
                .find(|(_, next)| canonical(*next, self) == *target)
                .expect("renaming preserves every step");
            lines.push(match action {
                Action::Expire => "the lease runs out".into(),
                Action::Worker(index, step) => {
                    let deed = self.deed(world.workers[index], step, next.workers[index]);
                    format!("worker {} {deed}", char::from(b'A' + index as u8))
                }
            });
            world = next;
        }
        lines
    }
}

impl Gate {
    fn deed(&self, before: Worker, step: Move, after: Worker) -> String {
        match (before, step) {
            (_, Move::ReadRow) => "reads the thread's row".into(),
            (_, Move::Decide(admission)) => format!("is granted {}", self.call(admission.call)),
            (_, Move::Leave) => "is not admitted".into(),
            (_, Move::Heartbeat) => "renews the lease".into(),
            (_, Move::Raise) => "raises".into(),
            (_, Move::Crash) => "dies".into(),
            (Worker::Decided(admission), _) => {
                let logged = admission
                    .accept
                    .iter()
                    .map(|answer| format!(", logging {}", self.answer(answer)));
                format!(
                    "commits with token {}{}",
                    admission.row.token,
                    String::from_iter(logged)
                )
            }
            (Worker::Holding(holder), _) => {
                let failed = matches!(after, Worker::Holding(Holder { stage: GIVE_UP, .. }));
                let stale = if holder.superseded { "(stale) " } else { "" };
                let work = self.work(holder.stage, step);
                let outcome = if failed { ", and gives up" } else { "" };
                let attempt = if failed && holder.superseded {
                    "is fenced off as it "
                } else {
                    ""
                };
                format!("{stale}{attempt}{work}{outcome}")
            }
            _ => unreachable!("{before:?} cannot {step:?}"),
        }
    }

    fn work(&self, stage: Stage, step: Move) -> String {
        match (stage, step) {
            (Stage::Tasks(at, tasks), Move::Task(slot)) => {
                let task = self.task(self.bounds.tasks(at).start + slot);
                match tasks[usize::from(slot)] {
                    Next::Ask => format!("stores the question of {task}"),
                    Next::ReadReceipt(_) => format!("reads what once() has stored for {task}"),
                    Next::StoreIntent(_) => format!("stores the intent of {task}, and will call"),
                    Next::StoreSupplied => format!("stores the operator's output for {task}"),
                    Next::Fire(value) => format!("fires the effect of {task} with {}", word(value)),
                    Next::StoreResult(_) => format!("stores the receipt of {task}"),
                    Next::StoreOutput(value) => {
                        format!("stores {} as the output of {task}", word(value))
                    }
                    Next::Held | Next::Parked | Next::Finished => {
                        unreachable!("the task has stopped")
                    }
                }
            }
            (Stage::Tasks(..), _) => "stores the next checkpoint, and starts its tasks".into(),
            (Stage::Branch { fork: None, .. }, _) => "stores a run's first checkpoint".into(),
            (Stage::Branch { .. }, _) => "stores the fork's first checkpoint".into(),
            (Stage::Release { .. }, _) => "releases the lease".into(),
        }
    }

    fn call(&self, call: Call) -> String {
        match call {
            Call::Start => "new input".into(),
            Call::Answer(answers) => {
                let answers: Vec<_> = answers.iter().map(|answer| self.answer(answer)).collect();
                format!("the answer {}", answers.join(" and "))
            }
            Call::Bare { meant_for, value } => {
                format!(
                    "an answer without a ticket, meant as {}",
                    self.answer((meant_for, value))
                )
            }
            Call::Mangled { meant_for } => format!(
                "a map under a mangled ticket, meant as {}",
                self.answer((meant_for, false))
            ),
            Call::Continue { meant_for: None } => "invoke(None)".into(),
            Call::Continue {
                meant_for: Some(task),
            } => {
                format!("invoke(None), meant for {}", self.task(task))
            }
            Call::Recover => "a recovery".into(),
            Call::Fork { fork, step } => format!("fork {} from step {}", fork + 1, step + 1),
            Call::Retry => "an operator's retry".into(),
            Call::Resolve { task, effect: true } => {
                format!("an operator's receipt for {}", self.task(task))
            }
            Call::Resolve { task, .. } => format!("an operator's output for {}", self.task(task)),
            Call::Cancel => "a cancel".into(),
            Call::Prune => "a prune".into(),
        }
    }

    fn answer(&self, (task, value): (TaskId, bool)) -> String {
        format!("{} to {}", word(value), self.task(task))
    }

    fn task(&self, task: TaskId) -> String {
        let per_branch = self.bounds.tasks_per_branch();
        let name = match self.bounds.asks(task) {
            true if self.bounds.breakpoints => format!("breakpoint {}", task % per_branch + 1),
            true => format!("Q{}", task % per_branch + 1),
            false => "the closing task".into(),
        };
        match task / per_branch {
            0 => name,
            branch => format!("{name} of branch {}", branch + 1),
        }
    }
}

fn word(value: bool) -> &'static str {
    if value {
        "yes"
    } else {
        "no"
    }
}
