//! The packaged lockers and worker.

use serde_json::{Value, json};

use crate::support::{Home, each, eventually, kill_now, text};

/// The type and body of the verdict.
fn ask(home: &Home, kind: &str, body: Value) -> (String, Value) {
    let reply =
        &home.json(&["message", "run:locker", kind, &body.to_string(), "--wait", "60s"])["reply"];
    (text(&reply["type"]).into(), reply["body"].clone())
}

fn claim(home: &Home, owner: &str) -> Value {
    ask(home, "lock.claim", json!({"owner": owner})).1["task"]["id"].clone()
}

#[test]
fn a_locker_s_verdict_is_its_reply() {
    let home = Home::new();
    home.ok(&["spawn", "locker"]);
    for (kind, owner, verdict) in [
        ("lock.acquire", "a", "lock.granted"),
        ("lock.acquire", "a", "lock.denied"),
        ("lock.renew", "b", "lock.denied"),
        ("lock.release", "b", "lock.denied"),
        ("lock.renew", "a", "lock.renewed"),
        ("lock.release", "a", "lock.released"),
        ("lock.acquire", "b", "lock.granted"),
        ("lock.dance", "b", "lock.unknown"),
    ] {
        assert_eq!(
            ask(&home, kind, json!({"resource": "db", "owner": owner})).0,
            verdict,
            "{kind} by {owner}"
        );
    }
    assert_eq!(ask(&home, "lock.acquire", json!({})).0, "lock.error");
    assert_eq!(ask(&home, "control.stop", json!({})).0, "lock.stopped");
    home.ok(&["wait", "locker", "--timeout", "60s"]);
    let artifacts = home.json(&["inspect", "locker", "artifacts"]);
    assert_eq!(each(&artifacts["artifacts"], "exists"), json!([true, true, true]));
}

#[test]
fn tasks_wait_for_their_resources_and_a_failed_one_is_requeued() {
    let home = Home::new();
    home.ok(&["spawn", "coordinator-locker", "--as", "locker"]);
    for (id, resource) in [("one", "db"), ("two", "db"), ("three", "docs")] {
        ask(&home, "coord.enqueue", json!({"id": id, "task": "work", "resources": [resource]}));
    }
    assert_eq!(
        json!(["a", "b", "c"].map(|owner| claim(&home, owner))),
        json!(["one", "three", null])
    );
    kill_now(home.daemon_pid());
    assert_eq!(ask(&home, "coord.complete", json!({"id": "one", "owner": "b"})).0, "lock.denied");
    assert_eq!(
        ask(&home, "coord.fail", json!({"id": "one", "owner": "a", "token": 1})).0,
        "lock.denied"
    );
    assert_eq!(ask(&home, "coord.fail", json!({"id": "one", "owner": "a"})).0, "lock.fail");
    assert_eq!(claim(&home, "c"), "two");
    assert_eq!(ask(&home, "coord.complete", json!({"id": "two", "owner": "c"})).0, "lock.complete");
    assert_eq!(claim(&home, "c"), "one");
    home.ok(&["replay"]);
}

#[test]
fn a_claim_that_expires_requeues_its_task() {
    let home = Home::new();
    home.ok(&["spawn", "locker", "lease_ms=50"]);
    ask(&home, "lock.enqueue", json!({"id": "one", "task": "work"}));
    assert_eq!(claim(&home, "a"), "one");
    eventually("another gets it", || claim(&home, "b") == "one");
}

#[test]
fn the_worker_saves_each_task_reports_in_its_room_and_leaves() {
    let home = Home::new();
    let status = home.json(&["spawn", "actor-worker", "--as", "team", "branch=w"]);
    let task = home.json(&["message", "branch:team/w", "task.assign", "the work"]);
    home.ok(&["message", "branch:team/w", "control.kill"]);
    home.ok(&["wait", "team", "--timeout", "60s"]);

    let posts = each(&home.json(&["inspect", "room:team", "messages"])["messages"], "type");
    assert_eq!(
        posts,
        json!([
            "actor.join",
            "awaiting_assignment",
            "task.claim",
            "task.result",
            "awaiting_assignment",
            "actor.leave"
        ])
    );
    let read = |name: String| {
        std::fs::read_to_string(format!("{}/{name}", text(&status["state_dir"]))).unwrap()
    };
    assert_eq!(read(format!("worker-artifacts/{}.txt", text(&task["id"]))).trim_end(), "the work");
    assert_eq!(
        serde_json::from_str::<Value>(&read("worker-status.json".into())).unwrap()["handled"],
        1
    );
}

#[test]
fn a_task_sent_to_the_worker_s_run_is_answered_with_its_result() {
    let home = Home::new();
    home.ok(&["spawn", "actor-worker", "--as", "team"]);
    let asked = home.json(&["message", "run:team", "task.assign", "the work", "--wait", "60s"]);
    assert_eq!(asked["reply"]["body"]["result"], "the work");
}

#[test]
fn a_task_can_be_completed_in_reply_to_its_assignment() {
    let home = Home::new();
    home.ok(&["spawn", "locker"]);
    ask(&home, "lock.enqueue", json!({"id": "one", "task": "work"}));
    let assigned = home.json(&["message", "run:locker", "lock.claim", "--wait", "60s"]);
    let id = text(&assigned["reply"]["id"]);
    let done = home.json(&[
        "message",
        "run:locker",
        "lock.complete",
        r#"{"id":"one"}"#,
        "--reply-to",
        id,
        "--wait",
        "60s",
    ]);
    assert_eq!(done["reply"]["type"], "lock.complete");
}
