//! A store that fails: the daemon's limit on file sizes is lowered, so that its writes do.

use serde_json::json;

use crate::support::*;

fn limit_file_size(home: &Home, process: i32, bytes: &str) {
    home.shell(&format!("prlimit --pid {process} --fsize={bytes}:")).exits(0);
}

#[test]
fn b20_a_failing_store_refuses_new_work_loses_nothing_and_heals() {
    let home = Home::new();
    let gate = home.gate("gate");
    home.ok(&["run", "--as", "before", "--", "echo", "kept"]);
    let plan =
        json!([noted("first", &format!("echo up; {}; echo piped", gate.pass())), "tee finished"]);
    let mut run = home.background(&["run", "--as", "live", "-t", &plan.to_string()]);
    eventually("it runs", || home.run(&["logs", "live"]).stdout == "up\n");
    let (daemon, acknowledged) = (home.daemon_pid(), home.events(&[]));

    limit_file_size(&home, daemon, "0");
    home.run(&["spawn", "--", "touch", "refused"])
        .exits(1)
        .complains(&["cannot use the log", "free space"]);
    gate.open();
    eventually("the step is over", || home.jobs().len() == 1);
    assert_eq!(home.refusal(&["spawn", "--", "touch", "refused"]), "storage");
    assert!(run.try_wait().unwrap().is_none() && !home.cwd.join("finished").exists());

    limit_file_size(&home, daemon, "unlimited");
    assert_eq!(finish(run).exits(0).stdout, "up\npiped\n");
    assert_eq!((home.daemon_pid(), home.read("ran")), (daemon, "first\n".into()));
    home.ok(&["daemon", "stop"]);
    assert_eq!(home.events(&[])[..acknowledged.len()], acknowledged);
    assert_eq!(home.json(&["ls"])["totals"]["done"], 2);
    assert!(!home.cwd.join("refused").exists());
    home.ok(&["replay"]);
}

#[test]
fn a_kill_ends_the_run_even_when_it_cannot_be_recorded() {
    let home = Home::new();
    home.ok(&["spawn", "--as", "it", "-t", r#"["sh -c 'echo up; sleep 300'", "touch after"]"#]);
    home.await_output("it", "up");
    let daemon = home.daemon_pid();
    limit_file_size(&home, daemon, "0");
    assert_eq!(home.refusal(&["spawn", "--", "true"]), "storage");

    home.run(&["kill", "it"]).exits(1).complains(&["is being ended", "not recorded yet"]);
    eventually("its processes are gone", || home.jobs().is_empty());
    limit_file_size(&home, daemon, "unlimited");
    assert_eq!(home.json(&["wait", "it"])["status"], "killed");
    assert!(!home.cwd.join("after").exists());
}

#[test]
fn b09_fifty_runs_all_come_through_a_recovery_that_fails_and_crashes() {
    let home = Home::new();
    let gate = home.gate("gate");
    let plan = json!([gate.pass(), noted("{run_id}", "true")]).to_string();
    let ids: Vec<_> = (0..50).map(|n| format!("r{n}")).collect();
    let keepers: Vec<_> = ids
        .iter()
        .map(|id| pid(&home.json(&["spawn", "--as", id, "-t", &plan])["keeper_pid"]))
        .collect();
    eventually("all are waiting", || home.pids_of("flock").len() == 50);

    // Each daemon that the warden starts from now on inherits the limit, and cannot recover.
    let status = home.json(&["daemon", "status"]);
    limit_file_size(&home, pid(&status["warden_pid"]), "0");
    kill_now(pid(&status["pid"]));
    kill_now(keepers[7]);
    gate.open();
    assert_eq!(home.refusal(&["ls"]), "storage");
    limit_file_size(&home, pid(&status["warden_pid"]), "unlimited");
    eventually("recovery is under way", || !home.read("ran").is_empty());
    kill_now(home.daemon_pid());

    home.run(&[&["wait"], &ids.iter().map(String::as_str).collect::<Vec<_>>()[..]].concat())
        .exits(1);
    let totals = &home.json(&["ls"])["totals"];
    assert_eq!(
        (&totals["done"], &totals["exited"], home.read("ran").lines().count()),
        (&json!(49), &json!(1), 49)
    );
}

#[test]
fn a_step_whose_output_cannot_be_stored_fails_and_can_be_retried() {
    let home = Home::new();
    let gate = home.gate("gate");
    let keeper = pid(&home.spawn_sh("it", &format!("{}; seq 100000", gate.pass()))["keeper_pid"]);
    eventually("it runs", || !home.pids_of("flock").is_empty());
    limit_file_size(&home, keeper, "1000");
    gate.open();
    let result = &home.json(&["wait", "it"])["result"];
    assert!(
        result["reason"] == "error"
            && result["tail"].as_str().unwrap().contains("cannot store the output"),
        "{result}"
    );

    limit_file_size(&home, keeper, "unlimited");
    home.ok(&["retry", "it"]);
    assert!(home.ok(&["wait", "it"]).ends_with("100000\n"));
}

#[test]
fn b23_an_oversized_spawn_is_refused_before_any_write() {
    let home = Home::new();
    home.spawn_sh("other", "sleep 300");
    let before = home.json(&["replay"]);
    std::fs::write(
        home.cwd.join("values.json"),
        format!(r#"{{"body": "{}"}}"#, "x".repeat(50_000_000)),
    )
    .unwrap();
    home.run(&["spawn", "-t", "true", "--values", "@values.json"])
        .exits(1)
        .complains(&["16777216", "limits.values_bytes"]);
    assert_eq!(
        (home.json(&["replay"]), &home.json(&["inspect", "other"])["status"]),
        (before, &json!("running"))
    );
}
