//! The command-template language. Pure: text and values in, a [`plan::Plan`] out.

pub mod plan;
