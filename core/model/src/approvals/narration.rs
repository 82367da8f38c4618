//! Tells a path in words.

use resumegate::Receipt;

use super::world::{Action, Call, Exit, Id, Key, Reply, Request, Ticket, World};
use super::Approvals;
use crate::search::{steps, Narrated};

const NAMES: [&str; 3] = ["X", "Y", "again-2:X"];

impl Narrated for Approvals {
    fn retell(&self, path: &[World]) -> Vec<String> {
        let not = |is: bool| if is { "" } else { "not " };
        let style = format!(
            "calls are {}idempotent, and are {}known by an identity",
            not(path[0].idempotent),
            not(path[0].by_identity)
        );
        let deeds = steps(self, path).map(|(before, action, after)| deed(before, action, after));
        [style].into_iter().chain(deeds).collect()
    }
}

fn deed(before: &World, action: Action, after: &World) -> String {
    match action {
        Action::Ask(id, it) => format!(
            "the framework asks about {}{}",
            call(id, it),
            held(before, after)
        ),
        Action::BeginAsking(id, it) => {
            format!("an asker reads the run, to ask about {}", call(id, it))
        }
        Action::StoreQuestion => question(before),
        Action::Send(it) => format!("the gate grants {}", request(before, it)),
        Action::SendAcrossQuestion(it) => format!(
            "{} between the read and the commit of {}",
            question(before),
            request(before, it)
        ),
        Action::Begin(id, it) => {
            format!("the block calls {}: {}", call(id, it), outcome(id, after))
        }
        Action::BeginOutside(id, it) => {
            format!(
                "code outside any block calls {}: {}",
                call(id, it),
                outcome(id, after)
            )
        }
        Action::Land => "the call reaches the receiver".into(),
        Action::LandLate => "an earlier worker's call reaches the receiver".into(),
        Action::Reply(Reply::Result) => "its result is stored".into(),
        Action::Reply(Reply::Lost) => "it raises, with no word on its effect".into(),
        Action::Reply(Reply::Declined) => "it raises an error named in no_effect".into(),
        Action::End(exit) => format!("the block {}{}", exited(exit), ending(before, after)),
        Action::Die => "the worker dies".into(),
        Action::LeaseRunsOut => "the lease runs out".into(),
        Action::FallDue(ticket) => format!("the time to answer {} runs out", name(ticket)),
        Action::KeysExpire => "the receiver drops its keys".into(),
        Action::Rename => "a deploy renames the tool".into(),
    }
}

fn question(world: &World) -> String {
    let asking = world.asking.expect("somebody is asking");
    let held = asking.twin.map_or("", |_| ", as a twin,");
    format!("the question {}{held} is stored", name(asking.ticket))
}

fn held(before: &World, after: &World) -> &'static str {
    match before.store.records == after.store.records {
        true => "",
        false => ", which is held as a twin",
    }
}

fn outcome(id: Id, after: &World) -> String {
    match (after.flight, after.block) {
        (Some(flight), _) => format!("it begins, under the permit of {}", name(flight.permit)),
        (_, Some(block)) if block.troubles.has(id) => "it is refused or held".into(),
        _ => "it gets a stored result".into(),
    }
}

fn exited(exit: Exit) -> &'static str {
    match exit {
        Exit::Returns => "ends",
        Exit::Raises => "raises",
        Exit::CutShort => "is cut short",
    }
}

fn ending(before: &World, after: &World) -> &'static str {
    match before.block.and_then(|block| block.place) {
        None => "",
        Some(ticket) if after.store.unfinished.has(ticket) => ", and its answer is unfinished",
        Some(ticket) if after.store.log[ticket].is_none() => ", and its answer is given back",
        Some(_) => ", and its answer is finished",
    }
}

fn request(world: &World, request: Request) -> String {
    let word = |yes| if yes { "yes" } else { "no" };
    let doubt = |key: Key| {
        let record = world.store.records[key].expect("a stored call");
        let kind = if record.is(Receipt::Twin) {
            "twin"
        } else {
            "open call"
        };
        format!("the {kind} of {}", name(record.permit))
    };
    match request {
        Request::Turn => "a new message".into(),
        Request::Answer(ticket, yes) => format!("a {} to {}", word(yes), name(ticket)),
        Request::Resend(ticket, yes) => {
            format!("a sweep's resend of {} to {}", word(yes), name(ticket))
        }
        Request::Expire { .. } => "an expiry".into(),
        Request::Withdraw(ticket) => format!("withdrawing the answer to {}", name(ticket)),
        Request::Retry(key) => format!("an operator's retry of {}", doubt(key)),
        Request::Resolve(key) => format!("an operator's result for {}", doubt(key)),
        Request::Cancel => "a cancel".into(),
    }
}

fn call(id: Id, call: Call) -> String {
    let tool = if call.renamed { "pay_back" } else { "refund" };
    let cents = if call.large { 9000 } else { 250 };
    format!("{tool}({cents}) under the id {}", name(id))
}

fn name(ticket: Ticket) -> &'static str {
    NAMES[usize::from(ticket)]
}
