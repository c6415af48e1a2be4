//! Runs that are spawned from inside runs, and recipes that say how long or how often they live.

use serde_json::json;

use crate::support::{Home, each, eventually, finish, kill_now};

#[test]
fn a_child_shares_its_parent_s_owner_reports_to_it_and_dies_with_it() {
    let home = Home::new();
    let ada = home.session("ada");
    let parent = ada.spawn_sh(
        "parent",
        "actorctl spawn --as quick -- true; actorctl spawn --as slow -- sleep 301
        actorctl receive --wait 60s; sleep 302",
    );
    home.await_output("parent", r#""from":"run:quick","type":"run.done""#);
    let child = ada.json(&["inspect", "slow"]);
    assert_eq!(json!([child["owner"], child["parent"]]), json!(["ada", parent["run_instance_id"]]));

    kill_now(home.daemon_pid());
    ada.json(&["kill", "parent"]);
    assert_eq!(
        (&ada.json(&["inspect", "slow"])["status"], home.jobs()),
        (&json!("killed"), vec![])
    );
}

#[test]
fn a_child_that_outlives_its_parent_reports_to_the_session() {
    let home = Home::new();
    let (ada, gate) = (home.session("ada"), home.gate("gate"));
    ada.run(&["run", "--", "sh", "-c", &format!("actorctl spawn --as child -- {}", gate.pass())])
        .exits(0);
    gate.open();
    assert_eq!(each(&ada.receive(&["--wait", "60s"]), "from"), json!(["run:child"]));
}

#[test]
fn a_kept_child_of_a_doomed_parent_is_reported_as_killed() {
    let home = Home::new();
    let ada = home.session("ada");
    ada.spawn_sh("parent", "actorctl spawn --keep -- sleep 300; echo up; sleep 301");
    home.await_output("parent", "up");
    let summary = ada.json(&["session", "end", "ada"]);
    assert_eq!(json!([summary["killed"], summary["skipped"]]), json!([2, 0]));
}

#[test]
fn b38_runs_that_spawn_themselves_have_one_budget_and_stop_with_their_root() {
    let home = Home::new();
    home.write("config.toml", "limits.runs_per_root = 12");
    let spawn = "actorctl spawn -- bash copy.sh 2>> refusals";
    let script =
        format!("trap '{spawn}; exit' TERM; for copy in 1 2 3; do {spawn}; done; sleep 300 & wait");
    std::fs::write(home.cwd.join("copy.sh"), script).unwrap();
    home.ok(&["spawn", "--as", "root", "--", "bash", "copy.sh"]);
    eventually("the budget is spent", || home.read("refusals").contains("limits.runs_per_root"));
    home.ok(&["kill", "root"]);
    assert_eq!((home.count_events("run.spawned"), home.count_events("run.ended")), (13, 13));
    assert_eq!(home.jobs(), [""; 0]);
}

#[test]
fn a_chain_of_runs_has_a_depth_limit() {
    let home = Home::new();
    home.write("config.toml", "limits.run_depth = 3");
    std::fs::write(home.cwd.join("copy.sh"), "echo x >> depth; actorctl run -- sh copy.sh")
        .unwrap();
    home.run(&["run", "--", "sh", "copy.sh"]).exits(1).complains(&["limits.run_depth"]);
    assert_eq!(home.read("depth"), "x\nx\nx\n");
}

#[test]
fn a_supervisor_is_retired_once_its_children_have_ended() {
    let home = Home::new();
    let gate = home.gate("gate");
    for (id, then) in [
        ("heeds", "until actorctl receive --wait 60s | grep stop; do :; done"),
        ("deaf", "sleep 300"),
    ] {
        let script = format!("sh -c 'actorctl spawn -- {}; echo up; {then}'", gate.pass());
        home.write(
            &format!("recipes/{id}.json"),
            json!({"retire_when": "children_terminal", "template": script}).to_string(),
        );
        home.ok(&["spawn", id]);
        home.await_output(id, "up");
    }
    assert_eq!(home.count_events("run.ended"), 0);
    gate.open();
    let status = |id| {
        home.run(&["wait", id, "--timeout", "60s"]);
        home.json(&["inspect", id])["status"].clone()
    };
    assert_eq!(json!(["heeds", "deaf"].map(status)), json!(["done", "cancelled"]));
}

#[test]
fn a_supervisor_is_retired_even_if_its_last_child_was_pruned() {
    let home = Home::new();
    let script = "sh -c 'actorctl run --as child -- true; actorctl prune child; sleep 300'";
    home.write(
        "recipes/it.json",
        json!({"retire_when": "children_terminal", "template": script}).to_string(),
    );
    home.run(&["run", "it"]);
    assert_eq!(home.json(&["inspect", "it"])["status"], "cancelled");
}

#[test]
fn a_singleton_is_shared_by_equal_spawns_and_refuses_the_others() {
    let home = Home::new();
    let (ada, bob) = (home.session("ada"), home.session("bob"));
    home.write(
        "recipes/server.json",
        json!({"singleton": true, "template": "sleep {time=300}"}).to_string(),
    );
    let racers: Vec<_> = (0..4).map(|_| ada.background(&["spawn", "server", "--json"])).collect();
    let spawned = racers.into_iter().map(|racer| finish(racer).exits(0).json()).collect();
    assert_eq!(each(&spawned, "run"), json!(["server"; 4].to_vec()));
    assert_eq!(home.count_events("run.spawned"), 1);
    ada.run(&["spawn", "server", "time=301", "--as", "second"]).exits(1).complains(&["singleton"]);
    bob.run(&["spawn", "server", "--as", "second"]).exits(1).complains(&["singleton"]);
    assert_eq!(ada.json(&["spawn", "server", "time=300"])["run"], "server");
    assert_eq!(ada.refusal(&["spawn", "server", "--keep"]), "singleton_running");
    ada.json(&["kill", "server"]);
    ada.json(&["spawn", "server", "--as", "second"]);
    assert_eq!(ada.refusal(&["retry", "server"]), "singleton_running");
}
