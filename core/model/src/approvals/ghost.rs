//! What really happened. The gate never reads this, and this never calls the gate.
//!
//! The gate says which yes a call is made under, and the ghost checks that claim.

use super::world::{Asking, Call, Flight, Key, Table, Ticket, TICKETS};
use crate::set::Set;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ghost {
    /// What each ticket first asked about. Any answer to it may be meant for that.
    pub shown: Table<Call, TICKETS>,
    /// The tickets with a yes that its sender has reason to count on.
    pub in_force: Set,
    /// Those of them whose call has not come to an end.
    pub owed: Set,
    pub was_ever_yes: Set,
    /// The effect that each yes has had.
    pub effects: Table<Made, TICKETS>,
    /// For each yes, the effects that the framework knew of when it began that call.
    knew: [Set; TICKETS],
    /// The tickets that ask again about a call that was made under the same id.
    asked_again: Set,
    /// Whether an operator has called a ticket's call a repeat, having compared it with the others.
    is_repeat: Table<bool, TICKETS>,
    pub block_has_called: bool,
    /// What the latest step did wrong.
    pub harm: Option<Harm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Made {
    key: Key,
    /// The receiver drops another call with this key.
    key_is_kept: bool,
    pub news: News,
}

/// How far the news of an effect has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum News {
    /// Neither its worker nor an operator has stored a result.
    None,
    /// The block that is open has the result.
    InBlock,
    /// Only the gate has it.
    Unsaved,
    Saved,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Harm {
    NotAsked,
    NoYes,
    YesUsedTwice,
    /// A yes was taken back after its call had had its effect.
    TakenBackUsed,
    /// A yes was given back to a sender who got no error.
    TakenBackUntold,
    FalseReceipt,
    /// A second yes made a payment that the framework did not know to be made.
    BlindRepeat(Option<Limit>),
}

/// The ways in which that can happen all the same. docs/model-check.md lists them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Limit {
    Renamed,
    OtherIdentity,
}

impl Ghost {
    pub fn note(&mut self, harm: Harm, happened: bool) {
        if happened {
            self.harm.get_or_insert(harm);
        }
    }

    pub fn happened(&self, key: Key) -> bool {
        self.effects.any(|it| it.key == key)
    }

    pub fn was_made(&self, ticket: Ticket, call: Call) -> bool {
        self.shown[ticket] == Some(call)
            && self.effects[ticket].is_some_and(|it| it.news != News::None)
    }

    pub fn asked(&mut self, asking: Asking) {
        self.shown[asking.ticket].get_or_insert(asking.call);
        self.asked_again.set(asking.ticket, asking.is_repeat);
    }

    pub fn yes_sent(&mut self, ticket: Ticket, is_fresh: bool) {
        self.in_force.set(ticket, true);
        self.was_ever_yes.set(ticket, true);
        if is_fresh && self.is_repeat[ticket] != Some(true) {
            self.owed.set(ticket, true);
        }
    }

    /// An operator has withdrawn it, or it is back with its sender.
    pub fn taken_back(&mut self, ticket: Ticket) {
        let was_used = self.in_force.has(ticket) && self.effects[ticket].is_some();
        self.note(Harm::TakenBackUsed, was_used);
        self.in_force.set(ticket, false);
        self.owed.set(ticket, false);
    }

    pub fn cancelled(&mut self) {
        (self.in_force, self.owed) = Default::default();
    }

    /// Nothing stands between a worker and the effect any more.
    pub fn begun(
        &mut self,
        Flight {
            key, call, permit, ..
        }: Flight,
    ) {
        self.block_has_called = true;
        // An open call that is sent again under another yes counts against that one from now on.
        let moved = self
            .effects
            .rows()
            .find(|&(at, it)| it.key == key && at != permit);
        if let Some((from, made)) = moved {
            self.note(Harm::YesUsedTwice, self.effects[permit].is_some());
            (self.effects[from], self.effects[permit]) = (None, Some(made));
            self.carried_out(permit);
        }
        let has_yes = self.in_force.has(permit) && self.shown[permit] == Some(call);
        self.note(Harm::NoYes, !has_yes);
        for (ticket, made) in self.effects.rows() {
            if matches!(made.news, News::InBlock | News::Saved) {
                self.knew[usize::from(permit)].set(ticket, true);
            }
        }
    }

    pub fn lands(&mut self, flight: Flight, idempotent: bool, by_identity: bool) {
        let Flight {
            key, call, permit, ..
        } = flight;
        self.carried_out(permit);
        if self.effects.any(|it| it.key == key && it.key_is_kept) {
            return;
        }
        self.note(Harm::YesUsedTwice, self.effects[permit].is_some());
        let is_allowed = self.is_repeat[permit] == Some(false);
        self.note(
            Harm::BlindRepeat(None),
            self.asked_again.has(permit) && !is_allowed,
        );
        for (ticket, made) in self.effects.rows() {
            let earlier = self.shown[ticket].expect("an effect has a question");
            let limit = match made.news {
                _ if earlier.large != call.large
                    || is_allowed
                    || self.knew[usize::from(permit)].has(ticket) =>
                {
                    continue
                }
                News::Unsaved if earlier.renamed != call.renamed => Some(Limit::Renamed),
                News::Unsaved if by_identity && made.key != key => Some(Limit::OtherIdentity),
                _ => None,
            };
            self.note(Harm::BlindRepeat(limit), true);
        }
        self.effects[permit] = Some(Made {
            key,
            key_is_kept: idempotent,
            news: News::None,
        });
    }

    /// The result of the call under `key` is stored.
    pub fn reported(&mut self, key: Key, in_block: bool) {
        for made in self.effects.values_mut().filter(|it| it.key == key) {
            made.news = if in_block {
                News::InBlock
            } else {
                News::Unsaved
            };
        }
    }

    /// The call of this yes was declined, or was given the result of an earlier one.
    pub fn carried_out(&mut self, ticket: Ticket) {
        self.owed.set(ticket, false);
    }

    /// An operator has said whether a held call is a repeat.
    pub fn compared(&mut self, ticket: Ticket, call: Call, is_repeat: bool) {
        self.is_repeat[ticket] = Some(is_repeat);
        self.owed.set(ticket, self.owed.has(ticket) && !is_repeat);
        for (other, made) in self.effects.rows() {
            if !is_repeat && self.shown[other] == Some(call) && made.news == News::Unsaved {
                self.effects[other] = Some(Made {
                    news: News::Saved,
                    ..made
                });
            }
        }
    }

    pub fn block_ended(&mut self, has_saved: bool) {
        self.block_has_called = false;
        for made in self
            .effects
            .values_mut()
            .filter(|it| it.news == News::InBlock)
        {
            made.news = if has_saved {
                News::Saved
            } else {
                News::Unsaved
            };
        }
    }

    pub fn keys_dropped(&mut self) {
        for made in self.effects.values_mut() {
            made.key_is_kept = false;
        }
    }
}
