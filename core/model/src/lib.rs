//! Bounded model checks of the gate's decisions and of the resume contract.
//! docs/model-check.md says what they cover and what they leave out.

pub mod approvals;
pub mod contract;
pub mod gate;
mod lease;
pub mod payments;
pub mod reachability;
pub mod report;
pub mod safeguards;
mod search;
mod set;
