//! Rooms and branches.

use serde_json::{Value, json};

use crate::support::{Home, each, eventually, text};

fn team() -> (Home, Value) {
    let home = Home::new();
    let status =
        home.json(&["spawn", "--as", "team", "-t", "sh -c 'sleep 300' {communication_file}"]);
    (home, status)
}

fn post(home: &Home, branch: &str, rest: &[&str]) {
    home.ok(&[&["message", "room:team", "--from", &format!("branch:team/{branch}")], rest].concat());
}

#[test]
fn posts_make_the_timeline_and_the_roster() {
    let (home, _) = team();
    post(&home, "a", &["actor.join", r#"{"role":"critic","display":"Critic","caps":["rust"]}"#]);
    post(&home, "b", &["chat.message", &"é".repeat(1000)]);
    post(&home, "a", &["actor.leave", "--summary", "bye"]);

    let view = |view| home.json(&["inspect", "room:team/main", view]);
    assert_eq!(
        each(&view("messages")["messages"], "type"),
        json!(["actor.join", "chat.message", "actor.leave"])
    );
    let members = &view("roster")["members"];
    assert_eq!(each(members, "address"), json!(["run:team", "branch:team/a", "branch:team/b"]));
    assert_eq!(
        json!([members[1]["role"], members[1]["status"], members[1]["caps"]]),
        json!(["critic", "left", ["rust"]])
    );
    assert_eq!(
        view("contacts")["contacts"][1],
        json!({"address": "branch:team/a", "role": "critic", "status": "left", "caps": ["rust"]})
    );
    assert!(text(&view("previews")["previews"][1]["body_preview"]).chars().count() <= 321);
    let status = view("status");
    assert_eq!(
        json!([status["message_count"], status["roster_count"], status["last_message_summary"]]),
        json!([3, 3, "bye"])
    );
    assert_eq!(home.receive(&[]), json!([]), "a room wakes nobody");
}

#[test]
fn a_multicast_reaches_all_its_recipients_or_none() {
    let (home, _) = team();
    home.spawn_sh("other", "sleep 300");
    let to = |second| json!({"recipients": ["branch:team/b", second]}).to_string();
    home.run(&[
        "message",
        "room:team",
        "say",
        "--from",
        "run:team",
        "--metadata",
        &to("branch:other/c"),
    ])
    .exits(1)
    .complains(&["branch:other/c"]);
    post(&home, "a", &["say", "hello", "--metadata", &to("branch:team/c")]);
    for branch in ["branch:team/b", "branch:team/c"] {
        assert_eq!(each(&home.receive(&[branch]), "body"), json!(["hello"]));
    }
    assert_eq!(home.json(&["inspect", "room:team"])["message_count"], 1);
}

#[test]
fn a_branch_s_message_is_copied_to_its_run_and_its_ends_join_the_room() {
    let (home, status) = team();
    let receipt = home.json(&["message", "branch:team/b", "say", "hi", "--from", "branch:team/a"]);
    assert_eq!(receipt["reason"], "branch_persisted_forwarded");
    for mailbox in ["branch:team/b", "run:team"] {
        assert_eq!(each(&home.receive(&[mailbox]), "to"), json!(["branch:team/b"]));
    }

    let view = |view| home.json(&["inspect", "branch:team/b", view]);
    assert_eq!(each(&view("mailbox")["messages"], "status"), json!(["handled"]));
    let communication = view("communication");
    assert_eq!(
        json!([communication["self"], communication["root"]]),
        json!(["branch:team/b", "run:team"])
    );

    let contacts = |file: &str| {
        let file = std::fs::read(format!("{}/{file}", text(&status["state_dir"]))).ok()?;
        let mut contacts =
            each(&serde_json::from_slice::<Value>(&file).unwrap()["contacts"], "address");
        contacts.as_array_mut()?.sort_by_key(Value::to_string);
        Some(contacts)
    };
    eventually("the files name the others", || {
        contacts("communication.json") == Some(json!(["branch:team/a", "branch:team/b"]))
            && contacts("branches/b/communication.json")
                == Some(json!(["branch:team/a", "run:team"]))
    });
}

#[test]
fn the_communication_file_is_there_when_the_first_step_starts() {
    let home = Home::new();
    let read = home.template(&json!(["cat {communication_file}"])).exits(0).json();
    assert_eq!(json!([read["self"], read["rooms"][0]["address"]]), json!(["run:it", "room:it"]));
}
