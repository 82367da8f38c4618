//! Tells a path in words.

use super::ghost::Harm;
use super::world::{Action, At, Call, Error, Graph, Label, Lane, Move, Plan, Style, World};
use super::Payments;
use crate::search::{steps, Narrated};

impl Narrated for Payments {
    fn retell(&self, path: &[World]) -> Vec<String> {
        let label = match path[0].label {
            Label::Nothing => "neither details nor an identity",
            Label::Details => "details",
            Label::Identity => "an identity",
        };
        let mut lines = vec![format!("{}; a call carries {label}", style(path[0].style))];
        lines.extend(steps(self, path).map(|(before, action, after)| deed(before, action, after)));
        lines
    }
}

fn deed(before: &World, action: Action, after: &World) -> String {
    match action {
        Action::Send(call) => format!("the gate grants {}", request(before, call)),
        Action::Task(lane, step) => {
            format!("task {} {}", name(lane), work(before, lane, step, after))
        }
        Action::Checkpoint(plans) => {
            let task = |(lane, plan)| match plan {
                Plan::Nothing => None,
                Plan::Pay => Some(format!("task {} pays", name(lane))),
                Plan::AskAndPay => Some(format!("task {} asks and pays", name(lane))),
            };
            let tasks = Vec::from_iter(plans.into_iter().enumerate().filter_map(task));
            match tasks.is_empty() {
                true => "the run's last checkpoint is stored".into(),
                false => format!("a checkpoint starts a step: {}", tasks.join(", ")),
            }
        }
        Action::Release => "the worker releases the lease".into(),
        Action::Die => "the worker dies".into(),
        Action::LeaseRunsOut => "the lease runs out".into(),
        Action::Restyle(new) => format!("after a deploy, {}", style(new)),
        Action::RenameCall => "a deploy renames the call".into(),
        Action::KeysExpire => "the receiver drops its keys".into(),
        Action::Regraph(Graph::Same) => "the graph is rolled back".into(),
        Action::Regraph(Graph::Rewired) => "a deploy changes the edges".into(),
        Action::Regraph(Graph::Renamed) => "a deploy renames the node".into(),
    }
}

fn work(before: &World, lane: Lane, step: Move, after: &World) -> &'static str {
    match (step, after.at(lane)) {
        (Move::Ask, _) => "stores its question",
        (Move::Begin, At::Paid) => "is given the stored result",
        (Move::Begin, At::Raised(Error::Blocked)) => "is blocked by another call",
        (Move::Begin, At::Raised(_)) => "is held",
        (Move::Begin, _) => "begins its call",
        (Move::BeginChanged, At::Paid) => "has other details, and is given the stored result",
        (Move::BeginChanged, _) => "has other details, and is refused",
        (Move::Land, _) => match after.ghost.harm {
            Some(Harm::PaidTwice(_)) => "makes the same payment again",
            _ => "reaches the receiver",
        },
        (Move::Return, _) => "gets the reply",
        (Move::Raise { no_effect: false }, _) => "loses the reply",
        (Move::Raise { no_effect: true }, _) => "gets an error named in no_effect",
        (Move::CallAgain, _) => "catches the error, to call again",
        (Move::RunAgain, _) => "raises, and a retry policy starts it again",
        (Move::Finish, _) => match before.at(lane) {
            At::Paid => "stores \"paid\" as its output",
            At::Supplied => "gets the operator's output",
            _ => "catches the error, and stores \"not paid\" as its output",
        },
        (Move::LoseResult, _) => "raises, and a handler stores \"not paid\" as its output",
        (Move::Fail, _) => "fails",
    }
}

fn request(world: &World, call: Call) -> String {
    match call {
        Call::Start => "new input".into(),
        Call::Answer(lane) => format!("the answer to task {}", name(lane)),
        Call::Recover => "a recovery".into(),
        Call::Retry => "an operator's retry".into(),
        Call::Resolve { lane, effect } => {
            let what = if effect { "result" } else { "output" };
            format!("an operator's {what} for task {}", name(lane))
        }
        Call::Settle(at) => {
            let record = world.store.records[at];
            let what = if record.happened {
                "happened"
            } else {
                "did not happen"
            };
            format!(
                "an operator's word that the call of {} {what}",
                name(record.lane)
            )
        }
        Call::Withdraw(lane) => format!("withdrawing the answer to task {}", name(lane)),
        Call::Cancel => "a cancel".into(),
        Call::Prune => "a prune".into(),
    }
}

fn style(style: Style) -> &'static str {
    match style {
        Style::Plain => "the tasks are not replay-safe",
        Style::Once => "the tasks are replay-safe and use once()",
        Style::Idempotent => "the tasks are replay-safe and use once(idempotent=True)",
    }
}

fn name(lane: Lane) -> char {
    char::from(b'A' + lane as u8)
}
