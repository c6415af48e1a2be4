//! An event, as the log and as an export hold it.
#![no_main]

use actorctl::core::record::Record;
use actorctl::core::run::event::RunEvent;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    actorctl_fuzz::round_trip::<Record>(input);
    actorctl_fuzz::round_trip::<RunEvent>(input);
});
