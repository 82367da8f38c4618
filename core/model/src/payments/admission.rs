//! A call from a client or an operator: ask the core, and store what it grants.
//!
//! Operators are truthful. They say of a call only what the receiver would tell them.

use resumegate::{fence, prune, Answer, Grant, Receipt, Request, View};

use super::ghost::{Harm, Limit};
use super::store::{may_be_twins, ticket, Approval, Record, StoredTask};
use super::world::{At, Attempt, Call, Error, Graph, Label, Lane, Style, Worker, World, MAX_WIDTH};
use super::Payments;
use crate::lease::{grant, NEWEST};

impl Payments {
    /// The calls that the core grants now.
    pub(super) fn granted(&self, world: &World) -> Vec<Call> {
        let store = &world.store;
        let mut calls = vec![Call::Start, Call::Recover, Call::Cancel, Call::Prune];
        let mut may_retry = true;
        for (lane, task) in store.unfinished() {
            let happened = |record: &Record| self.is_doubt(world, record, lane) && record.happened;
            let has_happened = store.records.iter().any(happened);
            may_retry &= !(has_happened || task.ran_unsafe && world.ghost.wanted[lane].made);
            calls.extend([Call::Answer(lane), Call::Withdraw(lane)]);
            let resolve = |effect| Call::Resolve { lane, effect };
            calls.push(resolve(false));
            calls.extend(has_happened.then_some(resolve(true)));
        }
        calls.extend(may_retry.then_some(Call::Retry));
        let open = (0..store.records.len()).filter(|&at| store.records[at].is_open());
        calls.extend(open.map(Call::Settle));
        let view = self.view(world);
        calls.retain(|&call| self.decide(world, &view, call).is_some());
        calls
    }

    /// A task whose answer was withdrawn keeps its twin, which is no doubt while the task waits.
    fn is_doubt(&self, world: &World, record: &Record, lane: Lane) -> bool {
        let waits = |(it, task): (Lane, StoredTask)| it == lane && task.approval == Approval::Open;
        self.belongs(world, record, lane)
            && record.holds_its_task()
            && !world.store.tasks().any(waits)
    }

    fn decide(&self, world: &World, view: &View, call: Call) -> Option<Grant> {
        let request = match call {
            Call::Start => Request::Start,
            Call::Answer(lane) => Request::Answer(vec![Answer {
                ticket: ticket(lane),
                value: 1,
            }]),
            Call::Recover => Request::Recover,
            Call::Retry => Request::Retry,
            Call::Resolve { lane, effect } => Request::Resolve {
                task: world.store.unfinished().position(|(it, _)| it == lane)?,
                effect,
            },
            Call::Settle(_) => Request::Settle,
            Call::Withdraw(lane) => Request::Withdraw(ticket(lane)),
            Call::Cancel => Request::Cancel,
            Call::Prune => {
                return prune(view, 0, &self.safeguards).map(|thread| Grant {
                    thread,
                    accept: Vec::new(),
                    deliver: Vec::new(),
                    run: false,
                })
            }
        };
        grant(view, &request, &self.safeguards)
    }

    pub(super) fn commit(&self, world: &mut World, call: Call) {
        let grant = self.decide(world, &self.view(world), call);
        let grant = grant.expect("only granted calls are offered");
        let unfenced = fence(&grant.thread, NEWEST.into(), &self.safeguards);
        world.ghost.note(Harm::Unfenced, unfenced);
        let was_approved = world.store.approved;
        world.store.approved &= grant.thread.since == u64::from(NEWEST);
        world.store.lease = grant.thread.into();
        for answer in &grant.accept {
            world.store.task(answer.ticket as Lane).approval = Approval::Given;
        }
        match call {
            Call::Start => start(world, was_approved),
            Call::Answer(_) | Call::Recover => self.go_on(world, None, grant.run),
            Call::Retry => {
                for (lane, _) in world.store.unfinished() {
                    self.settle_task(world, lane, false);
                    world.store.task(lane).ran_unsafe = false;
                }
                self.go_on(world, None, grant.run);
            }
            Call::Resolve { lane, effect } => {
                if effect {
                    self.settle_task(world, lane, true);
                }
                self.go_on(world, (!effect).then_some(lane), grant.run);
            }
            Call::Settle(at) => match &mut world.store.records[at] {
                record if record.happened => record.receipt = Receipt::Unseen,
                _ => drop(world.store.records.remove(at)),
            },
            Call::Withdraw(lane) => withdraw(world, lane),
            Call::Cancel => {}
            Call::Prune => blank_receipts(world),
        }
    }

    /// An operator says of a task's calls without a result whether they `happened`.
    fn settle_task(&self, world: &mut World, lane: Lane, happened: bool) {
        let records = std::mem::take(&mut world.store.records);
        let (doubts, mut kept): (Vec<Record>, Vec<Record>) = records
            .into_iter()
            .partition(|record| self.is_doubt(world, record, lane));
        if doubts.iter().any(|record| record.receipt == Receipt::Twin) {
            for record in &mut kept {
                if record.receipt == Receipt::Unseen && may_be_twins(world, record, lane) {
                    record.receipt = Receipt::Done;
                    if record.still_wanted && record.lane != lane {
                        world.ghost.excuse(record.lane, Limit::NoDetails);
                    }
                }
            }
        }
        let resolved = doubts.into_iter().filter(|_| happened);
        kept.extend(resolved.map(|record| Record {
            receipt: Receipt::Unseen,
            ..record
        }));
        world.store.records = kept;
    }

    /// Let the unfinished tasks in. Code that lacks their node finds none.
    pub(super) fn go_on(&self, world: &mut World, supplied: Option<Lane>, run: bool) {
        let mut attempts = [Attempt::default(); MAX_WIDTH];
        let found = world.store.unfinished();
        for (lane, task) in found.filter(|_| world.graph != Graph::Renamed) {
            let at = match task.approval {
                _ if supplied == Some(lane) => At::Supplied,
                _ if !run => At::Stopped,
                Approval::Unasked => At::Asking,
                Approval::Open => At::Rest,
                Approval::NotNeeded | Approval::Given => At::Ready,
            };
            attempts[lane].at = at;
            let task = world.store.task(lane);
            // A hold is judged at the release that follows it, and not again.
            task.error
                .take_if(|error| at != At::Stopped || *error == Error::Held);
            task.ran_unsafe |= at == At::Ready && world.style == Style::Plain;
        }
        world.worker = Some(Worker::Running(attempts));
    }
}

/// New input drops the newest step, so the workflow never sees the results of its calls.
fn start(world: &mut World, was_approved: bool) {
    let World { store, ghost, .. } = world;
    let mut waits = store
        .unfinished()
        .map(|(_, task)| task.approval == Approval::Open)
        .peekable();
    let is_parked = waits.peek().is_some() && waits.all(|is_open| is_open);
    // An interrupted step is not excused: new input must not drop one that has paid.
    let is_given_up = store.lease.cancelled || is_parked;
    for (lane, task) in store.tasks() {
        let has_answer = was_approved || task.approval == Approval::Given;
        ghost.note(Harm::AnswerDropped, has_answer && !is_given_up);
        if task.ran_unsafe && (is_given_up || (task.output.is_some() && !was_approved)) {
            ghost.excuse(lane, Limit::BareEffect);
        }
    }
    for record in store.records.iter_mut().filter(|it| it.has_result()) {
        let is_unseen = is_given_up || record.receipt == Receipt::Unseen;
        if world.label == Label::Nothing && record.still_wanted && is_unseen {
            ghost.excuse(record.lane, Limit::NoDetails);
        }
        record.receipt = match world.label {
            Label::Details => Receipt::Unseen,
            Label::Nothing | Label::Identity => Receipt::Done,
        };
    }
    world.worker = Some(Worker::Starting);
}

fn withdraw(world: &mut World, lane: Lane) {
    let task = world.store.task(lane);
    // Only an operator can know whether a bare effect came before the task's error.
    let is_unknowable = task.ran_unsafe && task.error == Some(Error::Ordinary);
    (task.approval, task.ran_unsafe, task.error) = (Approval::Open, false, None);
    let has_paid = world.ghost.wanted[lane].made_in_step;
    if is_unknowable {
        world.ghost.excuse(lane, Limit::BareEffect);
        world.ghost.wanted[lane].made_in_step = false;
    }
    world
        .ghost
        .note(Harm::WithdrawnAfterPaying, has_paid && !is_unknowable);
}

/// Keys and states stay. A result is looked up again only by an identity.
fn blank_receipts(world: &mut World) {
    for record in &mut world.store.records {
        world.ghost.note(Harm::DoubtPruned, record.is_open());
        record.pruned = world.label == Label::Identity;
    }
}
