//! The decisions of resumegate.

#[cfg(feature = "python")]
mod python;
