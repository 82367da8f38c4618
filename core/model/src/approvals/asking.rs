//! `note_parked`: a read, and then an insert that no lease guards.
//!
//! `Approvals.ask` does the same, but refuses where this gives a question a new ticket.

use resumegate::Receipt;

use super::store::{Fate, Question, Record};
use super::world::{Asking, Call, Id, World, AGAIN};
use super::Approvals;

impl Approvals {
    /// `None` if the question is known already, or is beyond the bounds.
    pub(super) fn ask(&self, world: &World, id: Id, call: Call) -> Option<Asking> {
        let is_free = |ticket| {
            let reading = self.read(&world.store, Some(ticket));
            let before = reading.questions[ticket];
            let is_made = |it: Record| it.has_result() && it.permit == ticket;
            let is_known =
                before.is_some_and(|it| it.permits == call) && !reading.records.any(is_made);
            (!is_known).then_some(before.is_none() && reading.log[ticket].is_none())
        };
        let ticket = match is_free(id)? {
            true => id,
            false => (id == 0 && is_free(AGAIN)?).then_some(AGAIN)?,
        };
        let is_used =
            |at| world.ghost.shown[at].is_some() || world.asking.is_some_and(|it| it.ticket == at);
        let others = (0..=AGAIN).filter(|&at| at != ticket && is_used(at));
        (others.count() < self.bounds.questions.into()).then_some(())?;
        let is_like = |it: Record| it.call == call && !world.by_identity;
        let unseen = self.read(&world.store, None).records;
        let compares_all = ticket == AGAIN && self.layer.hold_repeated_question;
        let is_twin = unseen.any(|it| it.is(Receipt::Unseen) && is_like(it))
            || (compares_all && world.store.records.any(|it| it.has_result() && is_like(it)));
        Some(Asking {
            ticket,
            call,
            twin: is_twin.then_some(Record {
                call,
                fate: Fate::Stands(Receipt::Twin),
                permit: ticket,
                place: Some(ticket),
                slot: None,
                is_own: false,
            }),
            is_repeat: ticket == AGAIN && !world.by_identity && world.ghost.was_made(id, call),
        })
    }

    /// If the insert fails, the asker reads again, which is as if it had only now begun.
    pub(super) fn store_question(&self, world: &mut World, asking: Asking) {
        let (store, ticket) = (&mut world.store, asking.ticket);
        let is_logged = store.log[ticket].is_some() && self.layer.insert_checks_log;
        if store.questions[ticket].is_some() || is_logged {
            return;
        }
        store.questions[ticket] = Some(Question {
            permits: asking.call,
            overdue: false,
            answered: false,
        });
        if asking.twin.is_some() {
            store.records[ticket] = asking.twin;
        }
        world.ghost.asked(asking);
    }
}
