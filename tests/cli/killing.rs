use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::*;

const ESCAPEES: &str = "setsid sleep 301 & (setsid sleep 302 &); (env -i ACTORCTL_HOME=$ACTORCTL_HOME setsid sleep 304 &); sleep 303";

fn await_sleeps(home: &Home, count: usize) {
    eventually("the tree has grown", || {
        home.jobs().iter().filter(|job| job.starts_with("sleep ")).count() == count
    });
}

#[test]
fn b01_a_killed_loop_starts_no_further_iteration() {
    let home = Home::new();
    home.spawn_sh("loop", "for i in 1 2 3; do echo $i >> rounds; timeout 99 sleep 90; done");
    await_sleeps(&home, 1);
    let killed = home.json(&["kill", "loop"]);
    assert_eq!(home.jobs(), [""; 0]);
    assert_eq!(
        (&killed["status"], &killed["result"]["reason"]),
        (&json!("killed"), &json!("killed"))
    );
    assert_eq!(home.read("rounds"), "1\n");
    home.run(&["wait", "loop"]).exits(143);
}

#[test]
fn b02_a_kill_reaches_every_descendant() {
    let home = Home::new();
    home.spawn_sh("tree", ESCAPEES);
    await_sleeps(&home, 4);
    assert_eq!(home.json(&["kill", "tree"])["result"]["survivors"], json!([]));
    assert_eq!(home.jobs(), [""; 0]);
}

#[test]
fn b02_w10_a_timeout_reaches_every_descendant() {
    let home = Home::new();
    let result = &home.json(&["run", "--timeout", "500ms", "--", "bash", "-c", ESCAPEES])["result"];
    assert_eq!(home.jobs(), [""; 0]);
    assert_eq!((&result["reason"], &result["code"]), (&json!("timeout"), &json!(1)));
}

#[test]
fn a_step_timeout_ends_that_step_s_tree_before_the_next_and_spares_its_siblings() {
    let home = Home::new();
    let gate = home.gate("gate");
    let slow = json!({"timeout": 500, "template": "sh -c 'setsid sleep 301 & (setsid sleep 302 &); sleep 303'"});
    let sibling = format!("sh -c '(setsid sleep 305 &); echo up; {}'", gate.pass());
    let plan = json!({"parallel": true, "template": [{"template": [slow, format!("sh -c 'echo next; {}'", gate.pass())]}, sibling]});
    home.ok(&["spawn", "--as", "it", "-t", &plan.to_string()]);
    home.await_output("it", "next");
    home.await_output("it", "up");
    await_sleeps(&home, 1);
    assert!(home.jobs().contains(&"sleep 305 ".into()));
    home.ok(&["kill", "it"]);
}

#[test]
fn a_run_timeout_also_ends_what_earlier_steps_left() {
    let home = Home::new();
    let plan = json!(["sh -c 'setsid sleep 301 >/dev/null 2>&1 &'", "sleep 302", "touch after"]);
    home.run(&["run", "--timeout", "300ms", "-t", &plan.to_string()])
        .exits(1)
        .complains(&["timeout"]);
    assert_eq!(home.jobs(), [""; 0]);
    assert!(!home.cwd.join("after").exists());
}

#[test]
fn b04_a_run_that_ignores_sigterm_shows_as_stopping_and_then_gets_sigkill() {
    let home = Home::new();
    home.spawn_sh("stubborn", "trap '' TERM; echo up; sleep 300");
    home.await_output("stubborn", "up");
    let patient = home.background(&["kill", "stubborn", "--grace", "1h"]);
    eventually("it is stopping", || home.json(&["inspect", "stubborn"])["stopping"] == true);
    assert!(home.ok(&["inspect", "stubborn"]).contains("stubborn stopping"));
    assert!(home.ok(&["inspect", "stubborn"]).contains("sleep 300"));
    assert!(home.ok(&["ls"]).contains("stopping"));

    assert_eq!(home.json(&["kill", "stubborn", "--grace", "100ms"])["result"]["code"], 137);
    assert_eq!(home.jobs(), [""; 0]);
    finish(patient).exits(0);
}

#[test]
fn the_grace_lets_a_step_clean_up_and_its_exit_0_is_still_a_kill() {
    let home = Home::new();
    let step = "bash -c 'trap \"sleep 0.2 && echo tidy; exit 0\" TERM; echo up; sleep 300 & wait'";
    home.ok(&["spawn", "--as", "it", "-t", &json!([step, "touch after"]).to_string()]);
    await_sleeps(&home, 1);
    let killed = home.json(&["kill", "it", "--grace", "1h"]);
    assert_eq!(
        (&killed["result"]["code"], &killed["result"]["tail"]),
        (&json!(143), &json!("up\ntidy\n"))
    );
    assert_eq!(home.steps("it", "status"), json!(["killed", "pending"]));
}

#[test]
fn a_suspended_step_and_a_delay_are_killed_without_waiting() {
    let home = Home::new();
    home.spawn_sh("suspended", "exec sleep 300");
    await_sleeps(&home, 1);
    signal(home.pids_of("sleep 300")[0], Signal::SIGSTOP);
    assert_eq!(home.json(&["kill", "suspended", "--grace", "1h"])["result"]["code"], 143);

    home.ok(&["spawn", "--as", "late", "-t", r#"{"delay": 3600000, "template": "touch ran"}"#]);
    assert_eq!(home.json(&["kill", "late"])["status"], "killed");
    assert!(!home.cwd.join("ran").exists());
}

#[test]
fn killing_a_finished_run_changes_nothing() {
    let home = Home::new();
    home.run(&["run", "--as", "it", "--", "false"]).exits(1);
    let events = home.events(&[]);
    assert_eq!(home.json(&["kill", "it"])["status"], "failed");
    assert_eq!(home.events(&[]), events);
}

#[test]
fn ctrl_c_kills_a_run_but_a_closed_terminal_and_an_interrupted_wait_do_not() {
    let home = Home::new();
    let script = ["--", "sh", "-c", "echo up; exec sleep 300"];
    let mut interrupted = home.background(&[&["run", "--as", "a"], &script[..]].concat());
    assert_eq!(next_line(&mut interrupted), "up\n");
    signal(interrupted.id() as i32, Signal::SIGINT);
    finish(interrupted).exits(143).complains(&["a killed"]);
    assert_eq!(home.jobs(), [""; 0]);

    let mut abandoned = home.background(&[&["run", "--as", "b"], &script[..]].concat());
    assert_eq!(next_line(&mut abandoned), "up\n");
    let waiter = home.background(&["wait", "b"]);
    signal(abandoned.id() as i32, Signal::SIGKILL);
    signal(waiter.id() as i32, Signal::SIGTERM);
    finish(abandoned);
    finish(waiter);
    assert_eq!(home.json(&["inspect", "b"])["status"], "running");
}

#[test]
fn at_its_end_a_run_s_groups_are_terminated_and_a_new_session_is_left_and_named() {
    let home = Home::new();
    let gate = home.gate("gate");
    let service = format!("setsid sh -c 'touch up; {}; echo late; touch survived' &", gate.pass());
    let script = format!("sleep 301 & {service} until [ -e up ]; do sleep 0.01; done; echo hi");
    let ran = home
        .run(&["run", "--as", "it", "--", "sh", "-c", &script])
        .exits(0)
        .complains(&["left running: sh"]);
    assert_eq!(ran.stdout, "hi\n");
    assert!(!home.jobs().iter().any(|job| job.starts_with("sleep 301")));
    assert_eq!(home.json(&["inspect", "it"])["result"]["survivors"][0]["name"], "sh");

    // It still has someone to write to.
    gate.open();
    eventually("the service has written", || home.cwd.join("survived").exists());
    eventually("that is logged", || home.ok(&["logs", "it"]) == "hi\nlate\n");
    assert_eq!(home.json(&["inspect", "it"])["result"]["tail"], "hi\n");
}
