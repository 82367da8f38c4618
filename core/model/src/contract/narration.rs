//! Tells a path in words.

use stateright::{Model, Path};

use super::world::{Action, Contract, World};
use crate::search::Narrated;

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

    pub fn retell(&self, states: &[World]) -> Vec<String> {
        let step = |pair: &[World]| {
            let mut steps = self.next_steps(&pair[0]).into_iter();
            steps.find_map(|(action, next)| (next == pair[1]).then(|| self.tell(action)))
        };
        states.windows(2).filter_map(step).collect()
    }
}

impl Narrated for Contract {
    fn narrate(&self, path: Path<World, Action>) -> Vec<String> {
        let actions = path.into_actions().into_iter();
        actions.map(|action| self.tell(action)).collect()
    }
}
