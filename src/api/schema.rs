//! The JSON Schemas in `schema/`, generated from the types.

use schemars::{Schema, SchemaGenerator, json_schema, schema_for};
use serde_json::{Value, json};

use super::event::Event;
use super::{Operation, operations};
use crate::error::Error;

/// Each schema, with the name of its file.
pub fn all() -> [(&'static str, Schema); 3] {
    [
        ("recipe.json", crate::recipe::schema()),
        ("event.json", schema_for!(Event)),
        ("protocol.json", protocol()),
    ]
}

fn protocol() -> Schema {
    let mut generator = SchemaGenerator::default();
    macro_rules! describe {
        ($($method:literal: $request:ty => $reply:ty,)*) => { [$(messages::<$request>(&mut generator)),*] };
    }
    let mut messages = operations!(describe).concat();
    let error = json!({
        "type": "object",
        "required": ["code", "message", "data"],
        "properties": {
            "code": {"type": "integer"},
            "message": {"type": "string"},
            "data": generator.subschema_for::<Error>(),
        },
    });
    messages.push(
        json!({"title": "refusal", "required": ["id", "error"], "properties": {"error": error}}),
    );
    json_schema!({
        "$schema": generator.settings().meta_schema,
        "title": "actorctl socket protocol",
        "description": "One line on daemon.sock: a JSON-RPC 2.0 request or response.",
        "type": "object",
        "required": ["jsonrpc"],
        "properties": {"jsonrpc": {"const": "2.0"}},
        "anyOf": messages,
        "$defs": generator.take_definitions(true),
    })
}

fn messages<O: Operation>(generator: &mut SchemaGenerator) -> [Value; 2] {
    [
        json!({
            "title": format!("{} request", O::METHOD),
            "required": ["method"],
            "properties": {
                "method": {"const": O::METHOD},
                "params": generator.subschema_for::<O>(),
                "session": {"type": "string"},
                "actor": {"type": "string"},
                "instance": {"type": "string"},
            },
        }),
        json!({
            "title": format!("{} reply", O::METHOD),
            "required": ["id", "result"],
            "properties": {"result": generator.subschema_for::<O::Reply>()},
        }),
    ]
}
