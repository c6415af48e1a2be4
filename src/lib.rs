//! A durable actor runtime for builds, services and teams of coding agents.
//!
//! `docs/architecture.md` is the map of these modules.

pub mod bytes;
pub mod error;
pub mod limits;
pub mod recipe;
pub mod template;
