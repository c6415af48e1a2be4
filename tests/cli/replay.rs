use redb::{ReadableTable, TableDefinition};
use serde_json::json;

use crate::support::*;

const EVENTS: TableDefinition<u64, &[u8]> = TableDefinition::new("events");
const VIEWS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("views");

/// Three runs of four events each.
fn history() -> Home {
    let home = Home::new();
    for id in ["one", "two", "three"] {
        home.ok(&["run", "--as", id, "--", "echo", &format!("said-{id}")]);
    }
    home
}

fn divergence(home: &Home) -> (u64, bool) {
    let found = home.run(&["replay", "--json"]).exits(1).json()["divergence"].take();
    (found["seq"].as_u64().unwrap(), found["repairable"] == true)
}

#[test]
fn a_wrong_view_is_named_by_its_event_and_rebuilt() {
    let home = history();
    let before = (home.json(&["ls"]), home.json(&["replay"]));
    home.tamper(|transaction| {
        let mut views = transaction.open_table(VIEWS).unwrap();
        views.retain(|_, row| !String::from_utf8_lossy(row).contains("said-two")).unwrap();
    });
    assert_eq!(divergence(&home), (8, true));
    home.run(&["inspect", "two"]).exits(1).complains(&["replay --rebuild"]);
    home.ok(&["replay", "--rebuild"]);
    assert_eq!((home.json(&["ls"]), home.json(&["replay"])), before);
}

#[test]
fn an_altered_event_is_named_and_not_papered_over() {
    let home = history();
    home.tamper(|transaction| {
        let mut events = transaction.open_table(EVENTS).unwrap();
        let mut event = events.get(7).unwrap().unwrap().value().to_vec();
        let at = event.windows(4).position(|bytes| bytes == b"said").unwrap();
        event[at] = b'p';
        events.insert(7, &event[..]).unwrap();
    });
    assert_eq!(divergence(&home), (7, false));
    home.run(&["replay", "--rebuild"]).exits(1).complains(&["event 7"]);
    home.run(&["replay", "two"]).exits(1);
    home.ok(&["replay", "three"]);
    assert_eq!(home.ok(&["run", "--", "echo", "usable"]), "usable\n");
}

#[test]
fn missing_events_are_noticed_wherever_they_were() {
    for (removed, first_difference) in [(6..=6, 7), (8..=8, 8), (5..=8, 5), (12..=12, 12)] {
        let home = history();
        home.tamper(|transaction| {
            transaction.open_table(EVENTS).unwrap().retain_in(removed, |_, _| false).unwrap()
        });
        assert_eq!(divergence(&home).0, first_difference);
    }
}

#[test]
fn a_run_s_story_is_told_and_its_state_at_any_moment() {
    let home = history();
    let flaky = json!({"label": "flaky", "template": "sh -c 'test -e tried || ! touch tried'"});
    home.template(&json!(["echo hi", flaky])).exits(1);
    home.ok(&["retry", "it"]);
    home.ok(&["wait", "it"]);
    let story = home.ok(&["replay", "it"]);
    let mut rest = &story[..];
    for line in [
        "spawned by operator",
        "step 2 failed with code 1",
        "retried by",
        "step 1 reused",
        "step 2 done",
        "it done",
        "ok: 15 events",
    ] {
        rest =
            rest.split_once(line).unwrap_or_else(|| panic!("no `{line}` in its place:\n{story}")).1;
    }

    let at = |seq: u64| home.json(&["replay", "it", "--until", &seq.to_string()]);
    let midway = at(17);
    assert_eq!(
        (&midway["state"]["status"], midway["timeline"].as_array().unwrap().len()),
        (&json!("running"), 5)
    );
    assert_eq!(
        (&midway["state"]["steps"][0]["status"], &midway["state"]["steps"][1]["status"]),
        (&json!("done"), &json!("running"))
    );
    assert_eq!(at(20)["state"]["result"]["code"], 1);
    assert!(at(3)["error"]["message"].as_str().unwrap().contains("not spawned until event 13"));
    assert_eq!(home.json(&["replay", "--until", "6"])["live_runs"][0]["run"], "two");
}

#[test]
fn b21_starting_and_listing_read_no_history() {
    let home = history();
    let gate = home.gate("gate");
    home.spawn_sh("live", &gate.pass());
    home.take_daemon_down();
    // With the finished runs' events unreadable, anything that read them would fail.
    let database = redb::Database::open(home.path.join("log.redb")).unwrap();
    let transaction = database.begin_write().unwrap();
    for seq in 1..=12 {
        transaction.open_table(EVENTS).unwrap().insert(seq, &b"rubbish"[..]).unwrap();
    }
    transaction.commit().unwrap();
    drop(database);

    let listed = home.json(&["ls"]);
    assert_eq!((&listed["runs"][0]["run"], &listed["totals"]["done"]), (&json!("live"), &json!(3)));
    gate.open();
    home.ok(&["wait", "live"]);
    assert_eq!(divergence(&home), (1, false));
}
