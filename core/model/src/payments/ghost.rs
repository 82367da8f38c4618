//! What really happened, by payment and not by key. The gate never reads this.

use super::store::Key;
use super::world::{Lane, MAX_WIDTH};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ghost {
    /// The payment that each lane wants now.
    pub wanted: [Payment; MAX_WIDTH],
    /// What the latest step did wrong.
    pub harm: Option<Harm>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Payment {
    pub made: bool,
    /// The lane's task in the newest checkpoint made it.
    pub made_in_step: bool,
    /// The receiver drops another idempotent call with this key.
    pub known_key: Option<Key>,
    /// Why the gate no longer answers for it.
    pub limit: Option<Limit>,
}

/// The ways in which a payment that is made can be made again. docs/model-check.md lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    /// The workflow never saw the result, and no details tell the next call from a new payment.
    NoDetails,
    /// It was not made through `once`, so nothing but its task's output records it.
    BareEffect,
    /// The workflow was given the result, and lost it to an error that it caught.
    ResultLost,
    /// The workflow never saw the result, and a deploy has given the call another name.
    Renamed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Harm {
    PaidTwice(Option<Limit>),
    /// A task said "paid" of a payment that nobody made, or that had other details.
    FalseReceipt,
    WithdrawnAfterPaying,
    /// New input ended a run that had an answer to carry out, and was neither parked nor cancelled.
    AnswerDropped,
    /// An open call lost the details by which an operator would look it up.
    DoubtPruned,
    /// The gate stopped a run, which does not count as in doubt.
    HiddenStop,
    /// An admission left the last holder able to write.
    Unfenced,
}

impl Ghost {
    /// The receiver gets a call. `key` is there if the call is idempotent.
    pub fn call_lands(&mut self, lane: Lane, key: Option<Key>) {
        let payment = &mut self.wanted[lane];
        if key.is_some() && payment.known_key == key {
            return;
        }
        if payment.made {
            self.harm = Some(Harm::PaidTwice(payment.limit));
        }
        *payment = Payment {
            made: true,
            made_in_step: true,
            known_key: key,
            limit: None,
        };
    }

    pub fn excuse(&mut self, lane: Lane, limit: Limit) {
        let payment = &mut self.wanted[lane];
        if payment.made {
            payment.limit.get_or_insert(limit);
        }
    }

    pub fn note(&mut self, harm: Harm, happened: bool) {
        if happened {
            self.harm = Some(harm);
        }
    }
}
