//! Mailboxes: sending, claiming, replying, and what is refused.

use serde_json::json;

use crate::support::{Home, each, eventually, finish, json_lines, kill_now, text};

fn with_actor() -> Home {
    let home = Home::new();
    home.spawn_sh("actor", "sleep 300");
    home
}

fn statuses(home: &Home) -> serde_json::Value {
    each(&home.json(&["inspect", "actor", "mailbox"])["messages"], "status")
}

#[test]
fn w05_a_busy_actor_s_messages_keep_their_order_and_their_states_across_a_crash() {
    let home = with_actor();
    let ids = ["a", "b", "c", "d"]
        .map(|body| home.json(&["message", "run:actor", "say", body])["id"].clone());
    assert_eq!(each(&home.receive(&["run:actor", "--max", "1"]), "body"), json!(["a"]));
    assert_eq!(
        each(&home.receive(&["run:actor", "--max", "2", "--claim", "1h"]), "body"),
        json!(["b", "c"])
    );
    home.ok(&["ack", text(&ids[1]), "--fail", "no good"]);

    kill_now(home.daemon_pid());
    assert_eq!(statuses(&home), json!(["handled", "failed", "claimed", "queued"]));
    assert_eq!(each(&home.receive(&["run:actor"]), "body"), json!(["d"]));
    home.ok(&["replay"]);
}

#[test]
fn an_envelope_arrives_as_it_was_written() {
    let home = with_actor();
    let body = r#"{"z":12345678901234567890123,"a":"$(x)\n"}"#;
    home.ok(&[
        "message",
        "run:actor",
        "task.do",
        body,
        "--summary",
        "s",
        "--correlation-id",
        "c",
        "--metadata",
        r#"{"k":1}"#,
    ]);
    let line = home.ok(&["receive", "run:actor"]);
    assert!(line.contains(body), "{line}");
    let message = &json_lines(&line)[0];
    let fields = ["to", "from", "type", "summary", "correlation_id", "metadata"]
        .map(|field| &message[field]);
    assert_eq!(json!(fields), json!(["run:actor", "coordinator", "task.do", "s", "c", {"k": 1}]));
}

#[test]
fn a_claim_that_expires_returns_the_message_to_its_place() {
    let home = with_actor();
    let first = home.json(&["message", "run:actor", "say", "a"]);
    home.ok(&["message", "run:actor", "say", "b"]);
    home.receive(&["run:actor", "--max", "1", "--claim", "1ms"]);
    eventually("it is back", || statuses(&home) == json!(["queued", "queued"]));
    let again = home.receive(&["run:actor"]);
    assert_eq!((each(&again, "body"), &again[0]["id"]), (json!(["a", "b"]), &first["id"]));
}

#[test]
fn a_claim_ends_with_its_run() {
    let home = Home::new();
    home.spawn_sh("actor", "actorctl receive --wait 60s --claim 1h; sleep 300");
    home.ok(&["message", "run:actor", "say", "a"]);
    home.await_output("actor", "say");
    assert_eq!(statuses(&home), json!(["claimed"]));
    home.ok(&["kill", "actor"]);
    assert_eq!(statuses(&home), json!(["queued"]));
}

#[test]
fn a_key_stores_one_message_and_is_refused_for_another() {
    let home = with_actor();
    let send = |body| home.json(&["message", "run:actor", "say", body, "--key", "k"]);
    let first = send("a");
    kill_now(home.daemon_pid());
    assert_eq!((&send("a")["id"], &send("a")["reason"]), (&first["id"], &json!("already_sent")));
    assert!(text(&send("b")["error"]["message"]).contains("key"));
    assert_eq!(each(&home.receive(&["run:actor"]), "body"), json!(["a"]));

    home.ok(&["kill", "actor"]);
    home.spawn_sh("actor", "sleep 300");
    assert_eq!(send("a")["error"]["code"], "key_reused", "the new run has not had it");
}

#[test]
fn a_script_answers_a_request_whose_sender_waits_through_a_crash() {
    let home = Home::new();
    let gate = home.gate("gate");
    home.spawn_sh(
        "actor",
        &format!(
            r#"id=$(actorctl receive --wait 60s | cut -d'"' -f4); echo asked; {}
        actorctl message coordinator pong 42 --reply-to $id"#,
            gate.pass()
        ),
    );
    let asking = home.background(&["message", "--json", "run:actor", "ping", "--wait", "60s"]);
    home.await_output("actor", "asked");
    kill_now(home.daemon_pid());
    gate.open();
    let reply = &finish(asking).exits(0).json()["reply"];
    assert_eq!(
        json!([reply["from"], reply["type"], reply["body"]]),
        json!(["run:actor", "pong", "42"])
    );
    assert_eq!(home.receive(&[]), json!([]), "a reply that was printed is settled");
}

#[test]
fn what_is_passed_on_to_a_third_party_is_not_taken_for_the_reply() {
    let home = with_actor();
    let asking = home.background(&["message", "--json", "branch:actor/a", "task", "--wait", "60s"]);
    let id = home.receive(&["branch:actor/a", "--wait", "60s"])[0]["id"].clone();
    for (to, kind) in [("branch:actor/b", "subtask"), ("coordinator", "result")] {
        home.ok(&["message", to, kind, "--from", "branch:actor/a", "--reply-to", text(&id)]);
    }
    assert_eq!(finish(asking).exits(0).json()["reply"]["type"], "result");
    assert_eq!(each(&home.receive(&["branch:actor/b"]), "type"), json!(["subtask"]));
}

#[test]
fn a_request_with_no_reply_times_out_and_stays_sent() {
    let home = with_actor();
    home.run(&["message", "run:actor", "ping", "--wait", "1ms"])
        .exits(124)
        .complains(&["no reply"]);
    assert_eq!(statuses(&home), json!(["queued"]));
}

#[test]
fn bad_input_is_named_and_stores_nothing() {
    let home = with_actor();
    home.spawn_sh("other", "sleep 300");
    home.ok(&["run", "--as", "ended", "--", "true"]);
    for (args, named) in [
        (&["run:nobody", "say"][..], "nobody"),
        (&["planet:x", "say"], "planet:x"),
        (&["room:actor/side", "say", "--from", "run:actor"], "room:actor/side"),
        (&["run:actor", "9 lives"], "9 lives"),
        (&["run:ended", "say"], "ended"),
        (&["room:actor", "say"], "from"),
        (&["room:actor", "say", "--from", "run:other"], "run:other"),
        (&["branch:actor/a", "say", "--from", "branch:other/a"], "branch:other/a"),
    ] {
        home.run(&[&["message"], args].concat()).exits(1).complains(&[named]);
    }
    let forged = ["run", "--", "actorctl", "message", "coordinator", "say", "--from", "run:actor"];
    home.run(&forged).exits(1).complains(&["run:actor"]);
    assert_eq!(home.count_events("message.queued") + home.count_events("room.posted"), 0);
}

#[test]
fn b23_an_oversized_message_is_refused_before_any_write() {
    let home = with_actor();
    let line = |bytes| json!({"to": "run:actor", "type": "say", "body": "x".repeat(bytes)});
    std::fs::write(
        home.cwd.join("in"),
        format!("{}\n{}\n{}\n", line(50_000_000), line(2_000_000), line(1)),
    )
    .unwrap();
    let results = json_lines(&home.shell("$A message --stdin < in").exits(1).stdout);
    assert!(text(&results[0]["error"]["message"]).contains("line 1"), "{results:?}");
    assert!(results[1]["error"].to_string().contains("limits.message_bytes"), "{results:?}");
    assert_eq!(each(&home.receive(&["run:actor"]), "body"), json!(["x"]));
}

#[test]
fn a_broken_line_on_stdin_is_refused_alone() {
    let home = with_actor();
    let line = |body| json!({"to": "run:actor", "type": "say", "body": body});
    let unknown = json!({"to": "run:nobody", "type": "say"});
    let lines = format!("\u{feff}{}\r\n{{\"to\":\r\n\r\n{unknown}\r\n{}", line("a"), line("b"));
    std::fs::write(home.cwd.join("in"), lines).unwrap();
    let results = json_lines(&home.shell("$A message --stdin < in").exits(1).stdout).into();
    assert_eq!(each(&results, "line"), json!([null, 2, 4, null]));
    assert_eq!(each(&home.receive(&["run:actor"]), "body"), json!(["a", "b"]));
}

#[test]
fn a_full_mailbox_refuses_all_but_controls_until_it_is_read() {
    let home = Home::new();
    home.write("config.toml", "limits.mailbox_messages = 2");
    home.spawn_sh("actor", "sleep 300");
    let send = |kind| home.run(&["message", "run:actor", kind]);
    for _ in 0..2 {
        send("say").exits(0);
    }
    send("say").exits(1).complains(&["run:actor", "limits.mailbox_messages"]);
    send("control.stop").exits(0);
    home.receive(&["run:actor"]);
    send("say").exits(0);
}

#[test]
fn controls_kill_archive_and_prune() {
    let home = with_actor();
    home.ok(&["message", "run:actor", "say", "a private word"]);
    home.run(&["message", "run:actor", "control.prune"]).exits(1);
    assert_eq!(home.json(&["message", "run:actor", "control.kill"])["result"]["status"], "killed");
    assert_eq!(home.jobs(), [""; 0]);
    home.ok(&["message", "run:actor", "control.prune"]);
    assert!(!home.ok(&["events"]).contains("private"));

    home.ok(&["run", "--as", "old", "--", "true"]);
    home.ok(&["message", "run:old", "control.archive"]);
    assert_eq!(home.json(&["inspect", "old"])["archived"], true);
    home.ok(&["replay"]);
}

#[test]
fn a_kill_that_is_sent_again_spares_the_retry() {
    let home = with_actor();
    let kill = ["message", "run:actor", "control.kill", "--key", "k"];
    home.ok(&kill);
    home.ok(&["retry", "actor"]);
    assert_eq!(home.json(&kill)["reason"], "already_sent");
    assert_eq!(home.json(&["inspect", "actor"])["status"], "running");
}

#[test]
fn views_hide_secrets_and_the_receiver_gets_them() {
    let home = with_actor();
    let body = r#"{"api_key":"hunter2","note":"Bearer abcdefghijklmnop"}"#;
    home.ok(&["message", "run:actor", "say", body]);
    home.ok(&["message", "room:actor", "say", body, "--from", "run:actor"]);
    for view in [
        &["inspect", "actor", "mailbox"][..],
        &["inspect", "room:actor", "messages"],
        &["inspect", "room:actor", "previews"],
        &["events"],
    ] {
        let shown = home.ok(view);
        assert!(
            shown.contains("[REDACTED]")
                && !shown.contains("hunter2")
                && !shown.contains("abcdefgh"),
            "{shown}"
        );
    }
    assert_eq!(home.receive(&["run:actor"])[0]["body"]["api_key"], "hunter2");
}

#[test]
fn a_client_that_stops_reading_holds_nobody_up() {
    let home = with_actor();
    let big = json!({"to": "run:actor", "type": "say", "body": "x".repeat(900_000)});
    let mut deaf = home.connect();
    assert!(deaf.call("send", json!({"messages": [big, big, big]}))["result"].is_object());
    let params = json!({"address": "run:actor", "max": 3, "claim_ms": 3_600_000});
    deaf.send(json!({"jsonrpc": "2.0", "id": 2, "method": "receive", "params": params}));
    eventually("they are claimed", || statuses(&home) == json!(["claimed", "claimed", "claimed"]));
    home.ok(&["message", "run:actor", "say", "small"]);
    assert_eq!(each(&home.receive(&["run:actor"]), "body"), json!(["small"]));
}

#[test]
fn mail_survives_a_rebuild_and_an_export() {
    let home = with_actor();
    home.ok(&["message", "run:actor", "say", "a"]);
    home.ok(&["message", "room:actor", "say", "b", "--from", "branch:actor/x"]);
    home.ok(&["message", "session:ada", "say", "c"]);
    home.ok(&["lease", "acquire", "db"]);
    home.ok(&["kill", "actor"]);
    let views = |home: &Home| {
        [
            ["actor", "mailbox"],
            ["room:actor", "roster"],
            ["room:actor", "messages"],
            ["session:ada", "mailbox"],
        ]
        .map(|[target, view]| home.json(&["inspect", target, view]))
    };
    let before = views(&home);
    home.ok(&["replay", "--rebuild"]);
    assert_eq!(views(&home), before);

    let (copy, folder) = (Home::new(), home.cwd.join("export"));
    home.ok(&["export", folder.to_str().unwrap()]);
    copy.ok(&["import", folder.to_str().unwrap()]);
    assert_eq!(views(&copy), before);
    assert_eq!(copy.refusal(&["lease", "acquire", "db"]), "lease_held");
}
