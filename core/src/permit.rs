//! What an answer permits, and what becomes of it when its block ends.

use crate::Safeguards;

/// A call that a question named, as seen by a call of the same name that wants to begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Permit {
    /// The question was answered, with a yes.
    pub yes: bool,
    /// The call is made for this answer, while that answer's block is open.
    pub live: bool,
    /// The call has the arguments that the question named.
    pub same_details: bool,
    /// A call under another key has used it, and may have had its effect.
    pub spent: bool,
}

/// Why a call may not begin. A later one has come closer to a permit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Denial {
    NotAsked,
    OtherDetails,
    OutsideBlock,
    NoYes,
    Spent,
}

/// The position of the permit that lets a call begin.
pub fn consent(permits: &[Permit], safeguards: &Safeguards) -> Result<usize, Denial> {
    let denial = |permit: &Permit| {
        if safeguards.permit_binds_details && !permit.same_details {
            Some(Denial::OtherDetails)
        } else if safeguards.permit_ends_with_block && !permit.live {
            Some(Denial::OutsideBlock)
        } else if safeguards.permit_needs_yes && !permit.yes {
            Some(Denial::NoYes)
        } else if safeguards.permit_once && permit.spent {
            Some(Denial::Spent)
        } else {
            None
        }
    };
    let denials = || permits.iter().map(denial);
    denials()
        .position(|denial| denial.is_none())
        .ok_or_else(|| denials().flatten().max().unwrap_or(Denial::NotAsked))
}

/// How the block of an answer went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    /// It ended with an error, or was cut short.
    pub failed: bool,
    /// The error goes to the sender whose request this answer was accepted from.
    pub sender_is_told: bool,
    /// A call that began in it may have had its effect.
    pub acted: bool,
    /// A call that its yes permits was not made, or has no result.
    pub permit_unused: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AnswerState {
    Finished,
    /// It stays accepted and is listed, and the same answer takes the run over.
    Unfinished,
    /// It is taken out of the log, and its question is open again.
    GivenBack,
}

/// What to store with the release of a block's lease.
pub fn after_block(block: Block, safeguards: &Safeguards) -> AnswerState {
    let unused = !block.acted || !safeguards.withdraw_only_unused;
    if block.failed && block.sender_is_told && unused && safeguards.give_back {
        AnswerState::GivenBack
    } else if block.failed || (block.permit_unused && safeguards.list_unused_permit) {
        AnswerState::Unfinished
    } else {
        AnswerState::Finished
    }
}
