//! A state of the model, and the steps out of it.

use resumegate::Receipt;

use super::ghost::Ghost;
use super::store::{Record, Store};
use crate::set::Set;

/// The framework's id of a call, and of the question about it.
pub type Id = u8;
pub const IDS: [Id; 2] = [0, 1];

/// A question's ticket is its id, unless the run has used that id. It is then [`AGAIN`].
pub type Ticket = u8;
pub const AGAIN: Ticket = 2;
pub const TICKETS: usize = 3;

/// A call's key is the ticket of its permit, or else its name and identity.
pub type Key = u8;
pub const KEYS: usize = 4;

/// Only the first id is used again. The second would add nothing but the mirror image.
pub fn id_of(ticket: Ticket) -> Id {
    ticket % AGAIN
}

/// What is kept for each ticket or key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Table<T, const ROWS: usize>([Option<T>; ROWS]);

impl<T, const ROWS: usize> Default for Table<T, ROWS> {
    fn default() -> Self {
        Self(std::array::from_fn(|_| None))
    }
}

impl<T, const ROWS: usize> std::ops::Index<u8> for Table<T, ROWS> {
    type Output = Option<T>;

    fn index(&self, at: u8) -> &Option<T> {
        &self.0[usize::from(at)]
    }
}

impl<T, const ROWS: usize> std::ops::IndexMut<u8> for Table<T, ROWS> {
    fn index_mut(&mut self, at: u8) -> &mut Option<T> {
        &mut self.0[usize::from(at)]
    }
}

impl<T: Copy, const ROWS: usize> Table<T, ROWS> {
    pub fn rows(self) -> impl Iterator<Item = (u8, T)> + Clone {
        (0..).zip(self.0).filter_map(|(at, row)| Some((at, row?)))
    }

    pub fn any(self, test: impl Fn(T) -> bool) -> bool {
        self.rows().any(|(_, row)| test(row))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().flatten()
    }

    pub fn retain(&mut self, keep: impl Fn(u8, T) -> bool) {
        for (at, row) in (0..).zip(&mut self.0) {
            row.take_if(|row| !keep(at, *row));
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct World {
    pub idempotent: bool,
    /// Each call has an identity, which is as unsteady as its id. So a permit is not its key.
    pub by_identity: bool,
    /// The loaded code gives the tool its second name.
    pub renamed: bool,
    pub store: Store,
    /// The block of the newest holder, who may be frozen. Any other is as good as dead.
    pub block: Option<Block>,
    /// The newest holder's call. Its block may have ended.
    pub flight: Option<Flight>,
    /// The call of a holder that is dead or has a successor. It can still reach the receiver.
    pub late: Option<Flight>,
    /// A question whose asker has read the run, and has yet to store it.
    pub asking: Option<Asking>,
    pub ghost: Ghost,
}

/// A tool's name and arguments, of which there are two each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Call {
    pub renamed: bool,
    pub large: bool,
}

/// What a worker keeps in memory for its block.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Block {
    /// The answer whose block it is. A new message has none.
    pub place: Option<Ticket>,
    /// Its admission logged that answer.
    pub is_fresh: bool,
    /// The keys whose records it has read or written.
    pub known: Set,
    /// The call that has taken each permit, and that call's id.
    pub takers: Table<(Key, Option<Id>), TICKETS>,
    /// The ids under which the gate last refused a call.
    pub troubles: Set,
}

/// A call whose intent is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flight {
    pub key: Key,
    pub call: Call,
    pub permit: Ticket,
    pub before: Option<Receipt>,
    pub landed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Asking {
    pub ticket: Ticket,
    pub call: Call,
    pub twin: Option<Record>,
    /// Ghost state: the same call was made under this id before.
    pub is_repeat: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Ask(Id, Call),
    /// The slow asker reads the run.
    BeginAsking(Id, Call),
    StoreQuestion,
    Send(Request),
    /// The question is stored between this request's read and its commit.
    SendAcrossQuestion(Request),
    Begin(Id, Call),
    /// A task that has outlived its block, or any other code, names the run and makes a call.
    BeginOutside(Id, Call),
    Land,
    LandLate,
    Reply(Reply),
    End(Exit),
    Die,
    LeaseRunsOut,
    FallDue(Ticket),
    KeysExpire,
    Rename,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Request {
    Turn,
    Answer(Ticket, bool),
    /// A sweep sends an answer that it once read in the log.
    Resend(Ticket, bool),
    /// With `goes_on`, the sweep will hand the application a no.
    Expire {
        goes_on: bool,
    },
    Withdraw(Ticket),
    Retry(Key),
    Resolve(Key),
    Cancel,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    Result,
    Lost,
    /// An error named in `no_effect`.
    Declined,
}

/// How the application's code leaves a block.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// The framework has saved all that it was given.
    Returns,
    Raises,
    /// By a cancellation or an interrupt, so that the sender is told nothing.
    CutShort,
}
