//! Black-box tests of the real binary. Each has a home of its own and leaves no process behind.

mod conformance;
mod daemon;
mod errors;
mod inspect;
mod interpreter;
mod killing;
mod output;
mod protocol;
mod spawning;
mod support;
mod terminal;
mod waiting;
