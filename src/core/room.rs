//! Rooms: each run has one, with a timeline that is kept whole and a roster of who has spoken.
//!
//! Its events are stored types: see [`super::record`].

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::mail::event::Letter;
use super::mail::rows::index;
use super::record::{Cause, Event, Fact, Instance, Seq, Stream};
use super::views::{Cold, Key, RowChange, View};
use super::{Consequences, Moment};
use crate::error::Result;

/// What a post's body may say of its sender.
const TRAITS: [&str; 6] = ["role", "status", "caps", "claim", "display", "parent"];

/// Every post records its sender's traits anew, so none may be large.
const LONGEST_TRAIT: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum RoomEvent {
    /// `sender` is as the post has left it.
    Posted {
        letter: Arc<Letter>,
        sender: Member,
    },
    Joined(Member),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub address: String,
    pub joined_wall_ms: u64,
    pub seen_wall_ms: u64,
    /// A JSON object.
    pub traits: String,
}

impl Member {
    pub fn new(address: String, wall_ms: u64) -> Self {
        let traits = r#"{"role":"actor","status":"present"}"#.into();
        Self { address, joined_wall_ms: wall_ms, seen_wall_ms: wall_ms, traits }
    }

    pub fn traits(&self) -> Map<String, Value> {
        serde_json::from_str(&self.traits).unwrap_or_default()
    }
}

fn fact(run: Instance, cause: &Cause, event: RoomEvent) -> Fact {
    Fact { stream: Stream::Room(run), cause: cause.clone(), event: Event::Room(event) }
}

fn member_key(run: Instance, address: &str) -> Key {
    Key::of(View::Members).and(run).and(address)
}

fn posts_key(run: Instance) -> Key {
    Key::of(View::RoomPosts).and(run)
}

/// The post, and whether it changes more of the roster than when its sender was last seen.
pub(super) fn post(
    run: Instance,
    letter: &Arc<Letter>,
    cause: &Cause,
    moment: Moment,
) -> Result<(Fact, bool)> {
    let (envelope, now) = (&letter.envelope, moment.now.wall_ms);
    let known = moment.cold.get::<Member>(&member_key(run, &envelope.from))?;
    let mut sender = known.clone().unwrap_or_else(|| Member::new(envelope.from.clone(), now));
    let mut traits = sender.traits();
    if traits.get("status").is_some_and(|status| status == "left") {
        traits.insert("status".into(), "present".into());
    }
    let mut body: Map<_, _> = envelope
        .body
        .as_deref()
        .and_then(|body| serde_json::from_str(body).ok())
        .unwrap_or_default();
    let stated = TRAITS.into_iter().filter_map(|name| body.remove_entry(name));
    traits.extend(stated.filter(|(_, value)| value.to_string().len() <= LONGEST_TRAIT));
    if envelope.kind == "actor.leave" {
        traits.insert("status".into(), "left".into());
    }
    (sender.traits, sender.seen_wall_ms) = (Value::Object(traits).to_string(), now);
    let changes_roster = known.is_none_or(|known| known.traits != sender.traits);
    Ok((fact(run, cause, RoomEvent::Posted { letter: letter.clone(), sender }), changes_roster))
}

/// Lets in those of the addresses that are not in the room yet.
pub(super) fn admit(
    run: Instance,
    addresses: &[&String],
    cause: &Cause,
    moment: Moment,
) -> Result<Vec<Fact>> {
    let mut facts = Vec::new();
    for (index, &address) in addresses.iter().enumerate() {
        if !addresses[..index].contains(&address)
            && moment.cold.row(&member_key(run, address))?.is_none()
        {
            facts.push(fact(
                run,
                cause,
                RoomEvent::Joined(Member::new(address.clone(), moment.now.wall_ms)),
            ));
        }
    }
    Ok(facts)
}

pub(super) fn apply(run: Instance, seq: Seq, event: &RoomEvent, out: &mut Consequences) {
    let (RoomEvent::Posted { sender: member, .. } | RoomEvent::Joined(member)) = event;
    out.rows.push(RowChange::put(member_key(run, &member.address), member));
    if let RoomEvent::Posted { letter, .. } = event {
        out.rows.push(RowChange::Add(posts_key(run), 1));
        index(seq, letter, out);
    }
}

/// Those who have posted or been written to. The run itself need not be among them.
pub fn members(cold: &dyn Cold, run: Instance) -> Result<Vec<Member>> {
    cold.first(&Key::of(View::Members).and(run), usize::MAX)
}

pub fn posts(cold: &dyn Cold, run: Instance) -> Result<u64> {
    cold.count(&posts_key(run))
}
