//! The tables of one run, what `Gate.read` makes of them, and the core's view of that.

use resumegate::{state, Accepted, Phase, Receipt, State, Task, View};

use super::world::{Call, Id, Key, Table, Ticket, KEYS, TICKETS};
use super::Approvals;
use crate::lease::{Lease, NEWEST, NOW_MS};
use crate::set::Set;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Store {
    pub lease: Lease,
    /// The tickets whose answers were accepted, and have not been carried out.
    pub unfinished: Set,
    pub questions: Table<Question, TICKETS>,
    pub log: Table<Logged, TICKETS>,
    pub records: Table<Record, KEYS>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Question {
    pub permits: Call,
    pub overdue: bool,
    /// A row of the log names this row.
    pub answered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Logged {
    pub permits: Call,
    pub yes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    pub call: Call,
    pub fate: Fate,
    pub permit: Ticket,
    /// The block in which it was last reached.
    pub place: Option<Ticket>,
    /// The id under which it was last reached. A question's twin has none.
    pub slot: Option<Id>,
    /// The newest holder began it.
    pub is_own: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Fate {
    Stands(Receipt),
    /// Its error means that it had no effect.
    Void,
    /// An operator has said that it may be made.
    Cleared {
        was_twin: bool,
    },
}

impl Record {
    pub fn receipt(self) -> Option<Receipt> {
        match self.fate {
            Fate::Stands(receipt) => Some(receipt),
            Fate::Void | Fate::Cleared { .. } => None,
        }
    }

    pub fn is(self, receipt: Receipt) -> bool {
        self.receipt() == Some(receipt)
    }

    pub fn is_open(self) -> bool {
        matches!(self.receipt(), Some(Receipt::Intent { .. }))
    }

    pub fn is_doubt(self) -> bool {
        self.is_open() || self.is(Receipt::Twin)
    }

    pub fn has_result(self) -> bool {
        self.is(Receipt::Done) || self.is(Receipt::Unseen)
    }

    pub fn may_have_happened(self) -> bool {
        self.is_open() || self.has_result()
    }

    pub fn needs_operator(self) -> bool {
        self.is(Receipt::Twin) || self.is(Receipt::Intent { idempotent: false })
    }
}

impl Store {
    /// The questions that take an answer, as far as this much of the log shows.
    pub fn waiting(&self) -> impl Iterator<Item = (Ticket, Question)> + '_ {
        let rows = self.questions.rows();
        rows.filter(|&(ticket, question)| !question.answered && self.log[ticket].is_none())
    }

    /// `None` if the log's primary key refuses it.
    pub fn accept(&mut self, ticket: Ticket, yes: bool) -> Option<()> {
        let question = self.questions[ticket].as_mut()?;
        question.answered = true;
        let permits = question.permits;
        let before = self.log[ticket].replace(Logged { permits, yes });
        before.is_none().then_some(())
    }

    pub fn reopen(&mut self, ticket: Ticket) {
        self.log[ticket] = None;
        self.unfinished.set(ticket, false);
        if let Some(question) = &mut self.questions[ticket] {
            question.answered = false;
        }
    }

    pub fn set_fate(&mut self, key: Key, fate: Fate) {
        self.records[key].as_mut().expect("a stored call").fate = fate;
    }
}

impl Approvals {
    /// Whether `record` counts as a call of the answer to `ticket`.
    fn is_for(&self, record: Record, ticket: Ticket) -> bool {
        record.place == Some(ticket) || (self.layer.calls_follow_permits && record.permit == ticket)
    }

    fn is_of_unfinished(&self, store: &Store, record: Record) -> bool {
        store.unfinished.iter().any(|it| self.is_for(record, it))
    }

    /// The framework may not have saved the results of a block that has not ended well.
    pub(super) fn mark_unsaved(&self, store: &mut Store) {
        for (key, record) in store.records.rows() {
            let is_at_work = store.lease.is_live && record.is_own;
            let is_unsaved = self.is_of_unfinished(store, record) && !is_at_work;
            if record.is(Receipt::Done) && is_unsaved && self.layer.unsaved_is_unseen {
                store.set_fate(key, Fate::Stands(Receipt::Unseen));
            }
        }
    }

    /// The rows that are read for a request that names a ticket, or none.
    pub(super) fn read(&self, store: &Store, named: Option<Ticket>) -> Store {
        let mut reading = *store;
        reading
            .log
            .retain(|ticket, _| named == Some(ticket) || store.unfinished.has(ticket));
        reading.records.retain(|_, it| {
            it.is_doubt() || it.is(Receipt::Unseen) || self.is_of_unfinished(store, it)
        });
        self.mark_unsaved(&mut reading);
        // A cancel closes the questions that it finds, so these have come since.
        let has_asked = reading.waiting().next().is_some();
        reading.lease.cancelled &= !has_asked;
        reading
    }

    pub(super) fn view(&self, reading: &Store) -> View {
        let task = |ticket: Ticket, overdue: bool| Task {
            waits_on: vec![resumegate::Question {
                ticket: ticket.into(),
                breakpoint: false,
                due_ms: overdue.then_some(NOW_MS),
            }],
            replay_safe: true,
            was_replay_safe: true,
            ..Task::default()
        };
        let records = reading.records;
        let unfinished = reading.unfinished.iter().map(|ticket| {
            let held = |it: Record| it.place == Some(ticket) && it.needs_operator();
            Task {
                open_intents: records.any(held).into(),
                acted: records.any(|it| self.is_for(it, ticket) && it.may_have_happened()),
                ..task(ticket, false)
            }
        });
        let waiting = reading.waiting().map(|(at, it)| task(at, it.overdue));
        let tasks = Vec::from_iter(waiting.chain(unfinished));
        let log = reading.log.rows().map(|(ticket, logged)| Accepted {
            ticket: ticket.into(),
            value: logged.yes.into(),
            token: (NEWEST * u8::from(reading.unfinished.has(ticket))).into(),
        });
        let is_stored = reading.lease.phase != Phase::Ungated || !tasks.is_empty();
        View {
            now_ms: NOW_MS,
            thread: reading.lease.thread(),
            head: is_stored.then_some(NEWEST.into()),
            tasks,
            log: log.collect(),
            blocked: records.any(|it| it.is(Receipt::Twin)),
            ..View::default()
        }
    }

    /// Whether `stalled()` names this answer, or will when the lease has run out.
    pub(super) fn lists(&self, store: &Store, ticket: Ticket) -> bool {
        let mut later = *store;
        later.lease.is_live = false;
        let state = || state(&self.view(&self.read(&later, None)), &self.safeguards);
        store.unfinished.has(ticket) && matches!(state(), State::Interrupted | State::InDoubt)
    }
}
