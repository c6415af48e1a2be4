//! A line on the daemon's socket, and the bytes between the daemon and a keeper.
#![no_main]

use actorctl::api::{Operation, operations, rpc};
use actorctl::keeper::protocol::{Notice, Order, unframe};
use serde_json::value::RawValue;

/// What the daemon accepts, it would also accept as its own client sends it.
fn reread<O: Operation>(params: &str) {
    if let Ok(request) = serde_json::from_str::<O>(params) {
        let line = rpc::line(&request);
        assert_eq!(line.iter().position(|&byte| byte == b'\n'), Some(line.len() - 1));
        assert_eq!(rpc::line(&serde_json::from_slice::<O>(&line).unwrap()), line);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(request) = serde_json::from_slice::<rpc::Request<Box<RawValue>>>(input) {
        let params = request.params.as_deref().map_or("{}", RawValue::get);
        macro_rules! reread_as_each {
            ($($method:literal: $request:ty => $reply:ty,)*) => { $(reread::<$request>(params);)* };
        }
        operations!(reread_as_each);
    }
    let _ = (unframe::<Order>(&mut input.to_vec()), unframe::<Notice>(&mut input.to_vec()));
    actorctl_fuzz::round_trip::<Order>(input);
    actorctl_fuzz::round_trip::<Notice>(input);
});
