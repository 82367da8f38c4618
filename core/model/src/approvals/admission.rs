//! A request from a client, a sweep or an operator: ask the core, and store what it grants.

use resumegate::{Grant, Phase, Receipt};

use super::ghost::Harm;
use super::store::{Fate, Record, Store};
use super::world::{Block, Key, Request, Ticket, World, TICKETS};
use super::Approvals;
use crate::lease::grant;

/// Operators are truthful. Only of a twin may they say either, since that is a matter of judgement.
pub fn requests(world: &World) -> Vec<Request> {
    use Request::*;
    // The model of races shows that no other request takes a live lease.
    if world.store.lease.is_live {
        return vec![Cancel];
    }
    let mut requests = vec![Turn, Cancel];
    for ticket in 0..TICKETS as Ticket {
        requests.extend([Answer(ticket, true), Answer(ticket, false)]);
        let was_yes = world.ghost.was_ever_yes.has(ticket);
        requests.extend(was_yes.then_some(Resend(ticket, true)));
        if world.store.unfinished.has(ticket) {
            requests.extend([Resend(ticket, false), Withdraw(ticket)]);
        }
    }
    if world.store.questions.any(|it| it.overdue) {
        requests.extend([false, true].map(|goes_on| Expire { goes_on }));
    }
    for (key, record) in world.store.records.rows().filter(|(_, it)| it.is_doubt()) {
        let (is_twin, happened) = (record.is(Receipt::Twin), world.ghost.happened(key));
        requests.extend((is_twin || happened).then_some(Resolve(key)));
        requests.extend((is_twin || !happened).then_some(Retry(key)));
    }
    requests
}

impl Approvals {
    /// What was read for the request, and the grant that follows from that.
    pub(super) fn decide(&self, store: &Store, request: Request) -> Option<(Store, Grant)> {
        use resumegate::Request::*;
        let answer = |ticket: Ticket, yes: bool| resumegate::Answer {
            ticket: ticket.into(),
            value: yes.into(),
        };
        let (asked, named) = match request {
            Request::Turn => (Start, None),
            Request::Answer(at, yes) => (Answer(vec![answer(at, yes)]), Some(at)),
            Request::Resend(at, yes) => (Resend(answer(at, yes)), Some(at)),
            Request::Expire { .. } => (Expire, None),
            Request::Withdraw(ticket) => (Withdraw(ticket.into()), None),
            Request::Retry(_) | Request::Resolve(_) => (Settle, None),
            Request::Cancel => (Cancel, None),
        };
        let reading = self.read(store, named);
        let granted = grant(&self.view(&reading), &asked, &self.safeguards)?;
        Some((reading, granted))
    }

    /// The admission's transaction. `None` if the database refuses it.
    pub(super) fn commit(
        &self,
        world: &mut World,
        request: Request,
        (reading, grant): (Store, Grant),
    ) -> Option<()> {
        world.lose_holder();
        let store = &mut world.store;
        store.lease.is_live &= !self.layer.cancel_leaves_unseen;
        self.mark_unsaved(store);
        store.lease = grant.thread.into();
        for record in store.records.values_mut() {
            record.is_own = false;
        }
        let accepted = grant.accept.iter().map(|it| it.ticket as Ticket);
        match request {
            Request::Turn => {
                store.lease.cancelled = false;
                world.block = Some(self.enter(&reading, None));
            }
            Request::Answer(ticket, yes) | Request::Resend(ticket, yes) => {
                let is_fresh = !grant.accept.is_empty();
                if is_fresh && reading.questions[ticket].is_none() {
                    world.ghost.note(Harm::NotAsked, true);
                    return Some(());
                }
                if is_fresh {
                    store.accept(ticket, yes)?;
                    store.unfinished.set(ticket, true);
                    // It is not read again, which is as good as gone.
                    let is_old = |it: Record| it.permit == ticket && it.fate == Fate::Void;
                    store
                        .records
                        .retain(|_, it| !(is_old(it) && self.layer.new_yes_needs_new_call));
                }
                let place = Some(ticket);
                world.block = Some(Block {
                    is_fresh,
                    ..self.enter(&reading, place)
                });
                if request == Request::Answer(ticket, true) {
                    world.ghost.yes_sent(ticket, is_fresh);
                }
            }
            Request::Expire { goes_on } => {
                for ticket in accepted {
                    store.accept(ticket, false)?;
                    store.unfinished.set(ticket, goes_on);
                    store.questions[ticket]
                        .take_if(|_| !(goes_on && self.layer.expiry_keeps_question));
                }
                (store.lease.phase, store.lease.is_live) = (Phase::Settled, false);
            }
            Request::Withdraw(ticket) => {
                store.reopen(ticket);
                world.ghost.taken_back(ticket);
            }
            Request::Retry(key) => settle(world, key, false),
            Request::Resolve(key) => settle(world, key, true),
            Request::Cancel => {
                for (ticket, _) in reading.waiting() {
                    store.accept(ticket, false)?;
                    store.questions[ticket] = None;
                }
                for ticket in std::mem::take(&mut store.unfinished).iter() {
                    store.questions[ticket] = None;
                }
                store.records.retain(|_, it| !it.is(Receipt::Twin));
                world.ghost.cancelled();
            }
        }
        Some(())
    }
}

/// An operator's word on a call in doubt. Nobody gives it while that call can still arrive.
fn settle(world: &mut World, key: Key, happened: bool) {
    let records = &mut world.store.records;
    let settled = records[key].expect("a stored call");
    let was_twin = settled.is(Receipt::Twin);
    for record in records.values_mut().filter(|_| was_twin) {
        if record.is(Receipt::Unseen) && record.call == settled.call {
            record.fate = Fate::Stands(Receipt::Done);
        }
    }
    let fate = match happened {
        true => Fate::Stands(Receipt::Unseen),
        false => Fate::Cleared { was_twin },
    };
    world.store.set_fate(key, fate);
    world.late.take_if(|flight| flight.key == key);
    match was_twin {
        true => world.ghost.compared(settled.permit, settled.call, happened),
        false => world.ghost.reported(key, false),
    }
}
