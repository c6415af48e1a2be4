use std::fs;
use std::path::{Path, PathBuf};

use redb::TableDefinition;
use serde_json::json;

use crate::support::*;

const META: TableDefinition<&str, u64> = TableDefinition::new("meta");

/// Installs the binary as `name`, claiming `version`, the way a package manager does.
fn install(home: &Home, name: &str, version: &str) -> PathBuf {
    let ours = env!("CARGO_PKG_VERSION");
    assert_eq!(version.len(), ours.len());
    // In another process: one of our threads might fork while the file is open for writing.
    let script = format!(
        "LC_ALL=C sed 's|actorctl/{ours}|actorctl/{version}|g' $A > new && chmod +x new && mv new {name}"
    );
    home.shell(&script).exits(0);
    home.cwd.join(name)
}

fn call(home: &Home, binary: &Path, args: &[&str]) -> Ran {
    home.program(binary).args(args).output().unwrap().into()
}

#[test]
fn b17_b18_a_replaced_binary_takes_over_and_controls_the_old_one_s_runs() {
    let home = Home::new();
    let (binary, gate) = (install(&home, "actorctl", "0.0.1"), home.gate("gate"));
    let plan =
        json!([noted("first", &format!("echo up; {}", gate.pass())), "echo second"]).to_string();
    call(&home, &binary, &["spawn", "--as", "pipeline", "-t", &plan]).exits(0);
    call(&home, &binary, &["spawn", "--as", "service", "--", "sleep", "300"]).exits(0);
    home.await_output("pipeline", "up");

    let listen =
        ["spawn", "--as", "actor", "--", binary.to_str().unwrap(), "receive", "--wait", "60s"];
    call(&home, &binary, &listen).exits(0);

    install(&home, "actorctl", "9.0.0");
    let status = call(&home, &binary, &["daemon", "status", "--json"]).exits(0);
    assert_eq!(
        (&status.json()["version"], &status.json()["live_runs"], &*status.stderr),
        (&json!("9.0.0"), &json!(3), "")
    );
    call(&home, &binary, &["message", "run:actor", "say", "hello"]).exits(0);
    assert!(call(&home, &binary, &["wait", "actor"]).exits(0).stdout.contains("hello"));
    assert_eq!(call(&home, &binary, &["kill", "service", "--json"]).json()["status"], "killed");
    gate.open();
    assert!(call(&home, &binary, &["wait", "pipeline"]).exits(0).stdout.ends_with("second\n"));
    assert_eq!(home.read("ran"), "first\n");
}

#[test]
fn b17_the_daemon_serves_on_with_its_binary_deleted_or_broken() {
    let home = Home::new();
    let binary = install(&home, "actorctl", env!("CARGO_PKG_VERSION"));
    call(&home, &binary, &["spawn", "--as", "service", "--", "sleep", "300"]).exits(0);
    fs::remove_file(&binary).unwrap();
    for id in ["a", "b", "c"] {
        home.spawn_sh(id, "sleep 300");
    }
    kill_now(home.daemon_pid());
    assert_eq!(home.ok(&["run", "--", "echo", "deleted"]), "deleted\n");

    home.shell("printf '#!/bin/sh\\nexit 0' > new; chmod +x new; mv new actorctl").exits(0);
    assert_eq!(home.ok(&["run", "--", "echo", "broken"]), "broken\n");
    assert_eq!(home.json(&["ls"])["totals"]["running"], 4);
}

#[test]
fn b19_a_difference_of_versions_is_a_warning_on_stderr_that_names_the_older_side() {
    let home = Home::new();
    home.ok(&["daemon", "start"]);
    for (version, older) in
        [("9.0.0", "the daemon is the older"), ("0.0.1", "this client is the older")]
    {
        let client = install(&home, "client", version);
        assert_eq!(
            call(&home, &client, &["ls", "--json"]).exits(0).complains(&[older]).json()["runs"],
            json!([])
        );
    }
}

#[test]
fn a_log_of_a_newer_format_is_refused_untouched() {
    let home = Home::new();
    home.ok(&["run", "--", "true"]);
    home.tamper(|transaction| {
        drop(transaction.open_table(META).unwrap().insert("format", 2).unwrap())
    });
    let before = fs::read(home.path.join("log.redb")).unwrap();
    home.run(&["run", "--", "touch", "ran"]).exits(1).complains(&["format 2", "upgrade"]);
    eventually("the daemon has given up", || home.processes().is_empty());
    assert!(
        fs::read(home.path.join("log.redb")).unwrap() == before && !home.cwd.join("ran").exists()
    );
}

#[test]
fn a_file_that_is_no_log_is_refused_untouched() {
    let home = Home::new();
    home.write("log.redb", "my notes\n".repeat(1000));
    assert_eq!(home.refusal(&["ls"]), "corrupt_log");
    assert_eq!(fs::read_to_string(home.path.join("log.redb")).unwrap(), "my notes\n".repeat(1000));
}

/// What every release must find in `tests/fixtures/format-1`. Its README says how that was made.
fn check_format_1(home: &Home) {
    let runs = home.json(&["ls", "--all"]);
    let status_of = |id: &str| {
        runs["runs"].as_array().unwrap().iter().find(|run| run["run"] == id).unwrap()["status"]
            .clone()
    };
    assert_eq!(
        ["review", "slow", "stopped", "lost", "shelved"].map(status_of),
        ["done", "failed", "killed", "exited", "done"]
    );
    assert_eq!(home.steps("review", "reused"), json!([true, true, false, false, false]));
    assert_eq!(home.json(&["inspect", "review"])["result"]["tail"], "merged 3003 lines\n");
    assert_eq!(home.ok(&["logs", "review", "--step", "1.1", "--raw"]).lines().count(), 3000);
    assert_eq!(home.run(&["logs", "shelved", "--raw"]).bytes, b"\xffbinary");
    assert!(home.ok(&["replay", "review"]).contains("retried by session:ada"));
    let view = |target, view| home.json(&["inspect", target, view]);
    assert_eq!(
        each(&view("session:cy", "mailbox")["messages"], "status"),
        json!(["handled", "claimed", "queued"])
    );
    assert_eq!(
        home.json(&["message", "session:cy", "note", "1", "--key", "k1"])["reason"],
        "already_sent"
    );
    assert_eq!(each(&view("room:locker", "roster")["members"], "role"), json!(["actor", "critic"]));
    assert_eq!(view("session:bob", "status")["teardown"]["killed"], 1);
    assert_eq!(each(&home.json(&["lease", "ls"])["leases"], "owner"), json!(["migration"]));
    home.ok(&["replay"]);
    home.ok(&["replay", "--rebuild"]);
    home.ok(&["run", "--", "true"]);
}

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/format-1/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn a_home_of_format_1_opens_and_verifies_and_its_interrupted_run_is_exited() {
    let home = Home::new();
    home.shell(&format!("tar -xzf '{}' -C ..", fixture("home.tar.gz"))).exits(0);
    assert_eq!(home.json(&["wait", "interrupted"])["result"]["reason"], "lost");
    check_format_1(&home);
}

#[test]
fn an_export_of_format_1_imports() {
    let home = Home::new();
    home.shell(&format!("tar -xzf '{}' && $A import export", fixture("export.tar.gz"))).exits(0);
    check_format_1(&home);
}

#[test]
fn views_of_another_version_are_rebuilt_on_opening() {
    let home = Home::new();
    home.ok(&["run", "--as", "it", "--", "true"]);
    home.tamper(|transaction| {
        transaction.open_table(META).unwrap().insert("views", 0).unwrap();
        transaction.delete_table(TableDefinition::<&[u8], &[u8]>::new("views")).unwrap();
    });
    assert_eq!(home.json(&["inspect", "it"])["status"], "done");
}
