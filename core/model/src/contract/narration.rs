//! Tells a path in words.

use super::world::{Action, Contract, World};
use crate::search::{steps, Narrated};

impl Contract {
    fn tell(&self, action: Action) -> String {
        match action {
            Action::Run { task, valid: true } => format!("task {task} fires and is recorded"),
            Action::Run { task, .. } => format!("task {task} fires and records an invalid state"),
            Action::Park => format!("the run parks before task {}", self.gated_task()),
            Action::Resume(value) => format!("the question is answered with {value}"),
            Action::Fork(value) => format!("the question is forked with {value}"),
            Action::Stray => "a duplicate of the answer arrives".into(),
            Action::Crash => "the process crashes".into(),
            Action::Recover { at } => format!("recovery goes on at task {at}"),
            Action::RacerReads => "a second racer finds the question open".into(),
            Action::RacerResumes => "that racer consumes it too, and fires its task".into(),
        }
    }
}

impl Narrated for Contract {
    fn retell(&self, path: &[World]) -> Vec<String> {
        steps(self, path)
            .map(|(_, action, _)| self.tell(action))
            .collect()
    }
}
