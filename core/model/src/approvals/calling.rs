//! A `once` call that needs an approval: its permit, its intent and its end.

use resumegate::{
    consent, effect, stays_open, trusts_key, Denial, Effect, Others, Permit, Receipt, Request, View,
};

use super::ghost::Harm;
use super::store::{Fate, Logged, Record};
use super::world::{id_of, Block, Call, Flight, Id, Key, Reply, Ticket, World};
use super::Approvals;
use crate::lease::{grant, Lease, NEWEST, NOW_MS};

/// The permit that a call has or was meant to have, and why it may not begin.
type Consent = (Option<Ticket>, Option<Denial>);

impl World {
    fn key(&self, permit: Option<Ticket>, id: Id, call: Call) -> Option<Key> {
        match self.by_identity {
            true => Some(2 * Key::from(call.renamed) + id),
            false => permit,
        }
    }

    /// In a block these are its own answer, and an unfinished one that names this very call.
    fn offers(&self, block: &Block, id: Id, call: Call) -> Vec<(Ticket, Logged)> {
        let named = self.store.log.rows();
        let named = named.filter(|(_, it)| it.permits.renamed == call.renamed);
        if block.place.is_none() {
            return named.collect();
        }
        let mut offers = Vec::from_iter(named.clone().filter(|&(at, _)| block.place == Some(at)));
        if !offers.iter().any(|&(at, _)| id_of(at) == id) {
            let waits = |at| self.store.unfinished.has(at) && id_of(at) == id;
            offers.splice(..0, named.filter(|&(at, _)| waits(at)));
        }
        offers
    }
}

impl Approvals {
    fn take_permit(&self, world: &World, block: &Block, id: Id, call: Call) -> (Consent, bool) {
        let mut offers = world.offers(block, id, call);
        let key = |ticket| world.key(Some(ticket), id, call);
        // Among equal permits, a call keeps the one that it had, or else takes a free one.
        offers.sort_by_key(|&(ticket, _)| match block.takers[ticket] {
            Some((taker, slot)) if (Some(taker), slot) == (key(ticket), Some(id)) => 0,
            None => 1,
            Some(_) => 2,
        });
        let permit = |&(ticket, logged): &(Ticket, Logged)| Permit {
            yes: logged.yes,
            live: block.place.is_some(),
            same_details: logged.permits == call,
            spent: block.takers[ticket].is_some_and(|(taker, _)| {
                let stands = world.store.records[taker]
                    .and_then(Record::receipt)
                    .is_some();
                Some(taker) != key(ticket) && (stands || !block.known.has(taker))
            }),
        };
        let permits = Vec::from_iter(offers.iter().map(permit));
        let verdict = consent(&permits, &self.safeguards);
        let meant = permits.iter().position(|it| it.live && it.same_details);
        let ticket = verdict.ok().or(meant).map(|at| offers[at].0);
        let is_rejected = verdict == Err(Denial::NoYes) && meant.is_some_and(|at| !permits[at].yes);
        ((ticket, verdict.err()), is_rejected)
    }

    /// The reads before the intent need no step of their own, since they are made under the lease.
    pub(super) fn begin(&self, world: &mut World, mut block: Block, id: Id, call: Call) -> Block {
        let ((permit, denial), is_rejected) = self.take_permit(world, &block, id, call);
        let records = world.store.records;
        // A call without a permit may be one that was made under an earlier answer.
        let was_made =
            |it: Record| it.has_result() && (it.slot, it.call.renamed) == (Some(id), call.renamed);
        let earlier = || {
            records
                .rows()
                .find(|&(_, it)| was_made(it))
                .map(|(key, _)| key)
        };
        let own_key = world.key(permit, id, call);
        let found = own_key.or_else(earlier).and_then(|key| records[key]);
        let before = found.and_then(Record::receipt);
        let wanted = resumegate::Call {
            idempotent: world.idempotent,
            same_details: found.is_none_or(|it| it.call == call),
        };
        let others = self.others(world, &block, own_key, call, found);
        let decision = effect(before, wanted, others, &self.safeguards);
        if decision == Effect::Replay {
            world.ghost.note(Harm::FalseReceipt, !wanted.same_details);
            if let (Some(ticket), None) = (permit, denial) {
                world.ghost.carried_out(ticket);
            }
            own_key.inspect(|&key| block.known.set(key, true));
        }
        let goes_on = decision == Effect::Replay || (decision == Effect::Call && denial.is_none());
        if goes_on || !is_rejected {
            block.troubles.set(id, !goes_on);
        }
        let (Some(key), Some(permit), None) = (own_key, permit, denial) else {
            return block;
        };
        if let Some(replaced) = found.filter(|_| before.is_none() && block.known.has(key)) {
            block.takers[replaced.permit].take_if(|taker| taker.0 == key);
        }
        let intent = Record {
            call,
            fate: Fate::Stands(Receipt::Intent {
                idempotent: world.idempotent,
            }),
            permit,
            place: block.place,
            slot: Some(id),
            is_own: true,
        };
        let stored = match (decision, found) {
            (Effect::Call, _) => {
                let flight = Flight {
                    key,
                    call,
                    permit,
                    before,
                    landed: false,
                };
                world.flight = Some(flight);
                world.late = world.late.map(|it| {
                    if it.key == key {
                        Flight { permit, ..it }
                    } else {
                        it
                    }
                });
                world.ghost.begun(flight);
                Some(intent)
            }
            (Effect::HoldAsTwin, _) => Some(Record {
                fate: Fate::Stands(Receipt::Twin),
                ..intent
            }),
            (Effect::Hold, Some(held)) => Some(Record {
                fate: match held.is_open() {
                    true => Fate::Stands(Receipt::Intent { idempotent: false }),
                    false => held.fate,
                },
                place: intent.place,
                slot: intent.slot,
                ..held
            }),
            _ => None,
        };
        if stored.is_some() {
            world.store.records[key] = stored;
            world.store.lease.is_live = true;
            block.known.set(key, true);
        }
        let is_its_own = world.store.records[key].is_some_and(|it| it.permit == permit);
        let keeps_it = block.known.has(key) && (goes_on || is_its_own);
        block.takers[permit] = keeps_it.then_some((key, Some(id)));
        block
    }

    fn others(
        &self,
        world: &World,
        block: &Block,
        own_key: Option<Key>,
        call: Call,
        found: Option<Record>,
    ) -> Others {
        let mut rest = *block;
        own_key.inspect(|&key| rest.known.set(key, false));
        let any = |test: &dyn Fn(Record) -> bool| rest.records(&world.store).any(test);
        let was_compared = found.is_some_and(|it| match it.fate {
            Fate::Cleared { was_twin } => was_twin || !self.layer.retry_is_no_comparison,
            _ => false,
        });
        Others {
            open: any(&|it| it.is_open() && it.call.renamed == call.renamed),
            inherited: any(&|it| it.is_open() && !it.is_own),
            unseen: !(world.by_identity || was_compared)
                && any(&|it| it.is(Receipt::Unseen) && it.call == call),
        }
    }

    /// The core is shown the lease alone, and the intent is what takes it.
    pub(super) fn begin_outside(&self, world: &mut World, id: Id, call: Call) -> Option<()> {
        let lease = Lease {
            cancelled: false,
            ..world.store.lease
        };
        let view = View {
            now_ms: NOW_MS,
            thread: lease.thread(),
            head: Some(NEWEST.into()),
            ..View::default()
        };
        let granted = grant(&view, &Request::Start, &self.safeguards)?;
        let mut after = *world;
        after.lose_holder();
        let block = self.enter(&self.read(&world.store, None), None);
        after.block = Some(self.begin(&mut after, block, id, call));
        after.store.lease = granted.thread.into();
        (after.flight.is_some() || after.ghost.harm.is_some()).then(|| *world = after)
    }

    /// The end of a block does not fence its own calls, so this may come after the release.
    pub(super) fn reply(&self, world: &mut World, reply: Reply) {
        let flight = world.flight.take().expect("a call is under way");
        let in_block = world.block.is_some();
        if reply == Reply::Result {
            world
                .store
                .set_fate(flight.key, Fate::Stands(Receipt::Done));
            world.ghost.reported(flight.key, in_block);
        } else if !stays_open(flight.before, reply == Reply::Declined, &self.safeguards) {
            world.store.set_fate(flight.key, Fate::Void);
        }
        world.store.lease.is_live |= in_block;
        if reply == Reply::Declined {
            world.ghost.carried_out(flight.permit);
        }
    }

    /// The receiver keeps a key for much longer than any call is under way.
    pub(super) fn expire_keys(&self, world: &mut World) {
        let ttl_ms = 1;
        for record in world.store.records.values_mut() {
            if let Fate::Stands(Receipt::Intent { idempotent }) = &mut record.fate {
                *idempotent &= trusts_key(Some(ttl_ms), ttl_ms, &self.safeguards);
            }
        }
        world.late = None;
        world.ghost.keys_dropped();
    }
}
