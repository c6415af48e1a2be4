//! What `-t` takes: a command string, or a node in JSON.
#![no_main]

use actorctl::recipe::Entry;

libfuzzer_sys::fuzz_target!(|text: &str| actorctl_fuzz::resolve(Entry::Template(text), &[]));
