//! Black-box tests of the real binary. Each has a home of its own and leaves no process behind.

mod conformance;
mod crashes;
mod daemon;
mod disk;
mod errors;
mod inspect;
mod interpreter;
mod killing;
mod output;
mod protocol;
mod replay;
mod retention;
mod retry;
mod spawning;
mod support;
mod terminal;
mod transfer;
mod upgrades;
mod waiting;
