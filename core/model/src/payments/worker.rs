//! What the worker does under its lease. Each step is one transaction, or one effect.

use resumegate::{effect, state, stays_open, Call, Effect, Receipt, State};

use super::ghost::{Harm, Limit, Payment};
use super::store::{Approval, Key, Record, StoredTask};
use super::world::{
    At, Attempt, Error, Graph, Label, Lane, Move, Plan, Style, Worker, World, MAX_WIDTH,
};
use super::Payments;

/// What a task can do next. The gate can do nothing for a bare effect whose task goes on after an
/// error, so those tasks only fail.
pub fn moves(at: At, style: Style) -> &'static [Move] {
    use Move::*;
    const LOSE_REPLY: Move = Raise { no_effect: false };
    match at {
        At::Rest | At::Stopped => &[],
        At::Asking => &[Ask],
        At::Ready => &[Begin, Fail],
        At::Calling { landed: true, .. } => &[Return, LOSE_REPLY],
        At::Calling { .. } => &[Land, LOSE_REPLY, Raise { no_effect: true }],
        At::Paid if style == Style::Plain => &[Finish, Fail],
        At::Paid => &[Finish, Fail, RunAgain, LoseResult],
        At::Raised(_) if style == Style::Plain => &[Fail],
        At::Raised(Error::Changed) => &[Fail, RunAgain],
        At::Raised(_) => &[Finish, Fail, RunAgain, CallAgain],
        At::Supplied => &[Finish],
    }
}

impl Payments {
    pub(super) fn step_task(&self, world: &mut World, lane: Lane, step: Move) {
        let Some(Worker::Running(mut attempts)) = world.worker else {
            unreachable!("no task is running");
        };
        let Attempt { at, number } = &mut attempts[lane];
        let key = self.key(world, *number);
        let idempotent = world.style == Style::Idempotent;
        *at = match (step, *at) {
            (Move::Ask, _) => {
                world.store.task(lane).approval = Approval::Open;
                At::Rest
            }
            (Move::Begin | Move::BeginChanged, _) => {
                self.begin(world, lane, key, step == Move::Begin)
            }
            (Move::Land, At::Calling { before, .. }) => {
                world.ghost.call_lands(lane, idempotent.then_some(key));
                for record in &mut world.store.records {
                    record.happened |= (record.lane, record.key) == (lane, Some(key));
                }
                let landed = true;
                At::Calling { before, landed }
            }
            (Move::Return, _) => {
                store_receipt(world, lane, key, Some(Receipt::Done));
                At::Paid
            }
            (Move::Raise { no_effect }, At::Calling { before, .. }) => {
                if !stays_open(before, no_effect, &self.safeguards) {
                    store_receipt(world, lane, key, None);
                }
                At::Raised(Error::Ordinary)
            }
            (Move::CallAgain, _) => {
                *number += u8::from(!self.layer.keys_survive_errors);
                At::Ready
            }
            (Move::RunAgain, at) => {
                *number = match self.layer.keys_survive_retries {
                    true => 0,
                    false => *number + u8::from(at == At::Paid),
                };
                At::Ready
            }
            (Move::LoseResult, _) => {
                if world.label != Label::Identity {
                    world.ghost.excuse(lane, Limit::ResultLost);
                }
                world.store.finish(lane, false);
                At::Rest
            }
            (Move::Finish, at) => {
                let made = world.ghost.wanted[lane].made;
                let paid = at == At::Paid || (at == At::Supplied && made);
                world.ghost.note(Harm::FalseReceipt, paid && !made);
                world.store.finish(lane, paid);
                At::Rest
            }
            (Move::Fail, at) => {
                world.store.task(lane).error = Some(match at {
                    At::Raised(error) if error != Error::Changed => error,
                    _ => Error::Ordinary,
                });
                At::Stopped
            }
            (_, at) => unreachable!("{at:?} cannot {step:?}"),
        };
        world.worker = Some(Worker::Running(attempts));
    }

    fn begin(&self, world: &mut World, lane: Lane, key: Key, same_details: bool) -> At {
        // A call that is found by its identity belongs to this task from now on.
        for record in &mut world.store.records {
            if world.label == Label::Identity
                && record.lane == lane
                && record.still_wanted
                && record.renamed == key.renamed
            {
                record.key = Some(key);
            }
        }
        let before = world.store.record(lane, key).map(|record| record.receipt);
        let is_pruned = world.store.record(lane, key).is_some_and(|it| it.pruned);
        let landed = false;
        if world.style == Style::Plain {
            return At::Calling { before, landed };
        }
        let idempotent = world.style == Style::Idempotent;
        let others = self.others(world, lane, key);
        let call = Call {
            idempotent,
            same_details,
        };
        let (stored, at) = match effect(before, call, others, &self.safeguards) {
            Effect::Differs if self.layer.changed_call_fails_task => {
                return At::Raised(Error::Changed)
            }
            Effect::Differs => return At::Raised(Error::Ordinary),
            Effect::Replay if is_pruned => return At::Raised(Error::Ordinary),
            Effect::Call => (
                Receipt::Intent { idempotent },
                At::Calling { before, landed },
            ),
            Effect::Replay => (Receipt::Done, At::Paid),
            Effect::HoldAsTwin => (Receipt::Twin, At::Raised(Error::Held)),
            Effect::Hold => (held(before), At::Raised(Error::Held)),
            Effect::Block => return At::Raised(Error::Blocked),
        };
        store_receipt(world, lane, key, Some(stored));
        world
            .ghost
            .note(Harm::FalseReceipt, at == At::Paid && !same_details);
        at
    }

    /// The state takes in the step's outputs, unless this is new input, which drops them.
    pub(super) fn checkpoint(&self, world: &mut World, plans: [Plan; MAX_WIDTH]) {
        if world.worker != Some(Worker::Starting) {
            let paid = world.store.tasks().filter(|(_, t)| t.output == Some(true));
            for (lane, _) in paid {
                world.ghost.wanted[lane] = Payment::default();
                for record in &mut world.store.records {
                    record.still_wanted &= record.lane != lane;
                }
            }
        }
        for record in &mut world.store.records {
            record.key = None;
        }
        for payment in &mut world.ghost.wanted {
            payment.made_in_step = false;
            payment
                .known_key
                .take_if(|_| world.label != Label::Identity);
        }
        let task = |approval| StoredTask {
            approval,
            ..StoredTask::default()
        };
        world.store.step = Some(plans.map(|plan| match plan {
            Plan::Nothing => None,
            Plan::Pay => Some(task(Approval::NotNeeded)),
            Plan::AskAndPay => Some(task(Approval::Unasked)),
        }));
        (world.store.lease.cancelled, world.store.lease.is_live) = (false, true);
        world.graph = Graph::Same;
        self.go_on(world, None, true);
    }

    pub(super) fn release(&self, world: &mut World) {
        let Some(Worker::Running(attempts)) = world.worker.take() else {
            unreachable!("no task was running");
        };
        let settled = attempts.iter().all(|attempt| attempt.at != At::Stopped);
        world.store.lease.release(settled, &self.safeguards);

        let mut errors = world.store.unfinished().map(|(_, task)| task.error);
        if errors.any(|error| error == Some(Error::Held)) {
            let is_shown = state(&self.view(world), &self.safeguards) == State::InDoubt;
            world.ghost.note(Harm::HiddenStop, !is_shown);
        }
    }
}

/// A call that was held is no longer one that its task may make again by itself.
fn held(receipt: Option<Receipt>) -> Receipt {
    match receipt.expect("only a stored call is held") {
        Receipt::Intent { .. } => Receipt::Intent { idempotent: false },
        other => other,
    }
}

fn store_receipt(world: &mut World, lane: Lane, key: Key, receipt: Option<Receipt>) {
    if world.style == Style::Plain {
        return;
    }
    let happened = match receipt {
        Some(Receipt::Twin) => world.ghost.wanted[lane].made,
        _ => world.store.record(lane, key).is_some_and(|it| it.happened),
    };
    let records = &mut world.store.records;
    records.retain(|record| (record.lane, record.key) != (lane, Some(key)));
    records.extend(receipt.map(|receipt| Record {
        lane,
        key: Some(key),
        renamed: key.renamed,
        receipt,
        inherited: false,
        pruned: false,
        still_wanted: true,
        happened,
    }));
}
