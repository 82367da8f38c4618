//! What a block knows when it begins, and the release that ends it.

use resumegate::{after_block, AnswerState};

use super::ghost::Harm;
use super::store::{Fate, Record, Store};
use super::world::{Block, Exit, Ticket, World};
use super::Approvals;

impl World {
    /// It has died, or has a successor.
    pub fn lose_holder(&mut self) {
        self.block = None;
        self.late = self.flight.take().filter(|it| !it.landed).or(self.late);
        self.ghost.block_ended(false);
    }
}

impl Block {
    /// Those that it knows of. While it has the lease, nobody else changes them.
    pub fn records(&self, store: &Store) -> impl Iterator<Item = Record> {
        let known = self.known;
        let rows = store.records.rows();
        rows.filter_map(move |(key, record)| known.has(key).then_some(record))
    }

    /// Whether the call that an answer permits has yet to come to an end.
    fn leaves_unused(&self, store: &Store, ticket: Ticket) -> bool {
        let taker = self.takers[ticket].filter(|&(key, _)| self.known.has(key));
        let record = taker.and_then(|(key, _)| store.records[key]);
        let is_used = record.is_some_and(|it| it.has_result() || it.fate == Fate::Void);
        store.log[ticket].is_some_and(|it| it.yes) && !is_used
    }
}

impl Approvals {
    pub(super) fn enter(&self, reading: &Store, place: Option<Ticket>) -> Block {
        let mut block = Block {
            place,
            ..Block::default()
        };
        for (key, record) in reading.records.rows() {
            block.known.set(key, true);
            let yields = record.receipt().is_none() && self.layer.permit_stays_spent;
            if !(yields && block.takers[record.permit].is_some()) {
                block.takers[record.permit] = Some((key, record.slot));
            }
        }
        block
    }

    pub(super) fn end(&self, world: &mut World, exit: Exit) {
        let block = world.block.take().expect("a block is open");
        let store = &mut world.store;
        if let Some(ticket) = block.place {
            let mut here = block.records(store).filter(|it| it.place == block.place);
            let has_lost_reply = here.any(|it| it.is_open() && it.needs_operator());
            let is_own = |it: &Record| it.is_own || (it.permit == ticket && it.is_open());
            let mut own = block.records(store).filter(is_own);
            let has_trouble = has_lost_reply || !block.troubles.is_empty();
            let failed = exit != Exit::Returns || has_trouble;
            let sender_is_told = block.is_fresh && failed && exit != Exit::CutShort;
            let went = resumegate::Block {
                failed,
                sender_is_told,
                acted: world.flight.is_some() || own.any(Record::may_have_happened),
                permit_unused: block.leaves_unused(store, ticket),
            };
            let answer = after_block(went, &self.safeguards);
            match answer {
                AnswerState::Finished => finish(store, block),
                AnswerState::Unfinished => {}
                AnswerState::GivenBack => store.reopen(ticket),
            }
            // Whatever the gate does, a sender whose block raised before any call counts on nothing.
            if answer == AnswerState::GivenBack || (sender_is_told && !world.ghost.block_has_called)
            {
                world.ghost.note(Harm::TakenBackUntold, !sender_is_told);
                world.ghost.taken_back(ticket);
            }
            world.ghost.block_ended(!failed);
        }
        let settled = store.unfinished.is_empty();
        store.lease.release(settled, &self.safeguards);
    }
}

/// Any other answer whose call was made in this block is finished with it.
fn finish(store: &mut Store, block: Block) {
    for ticket in store.unfinished.iter() {
        let made_here = block
            .records(store)
            .any(|it| it.is_own && it.permit == ticket);
        if block.place == Some(ticket) || (made_here && !block.leaves_unused(store, ticket)) {
            store.unfinished.set(ticket, false);
            store.questions[ticket] = None;
        }
    }
}
