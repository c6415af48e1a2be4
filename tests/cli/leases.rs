//! The home's leases.

use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::json;

use crate::support::{BINARY, Home, each, eventually, finish, kill_now, next_line, signal};

fn leases(home: &Home) -> serde_json::Value {
    home.json(&["lease", "ls"])["leases"].clone()
}

#[test]
fn only_the_holder_renews_or_releases_and_the_token_rises() {
    let home = Home::new();
    let (ada, bob) = (home.session("ada"), home.session("bob"));
    let first = ada.json(&["lease", "acquire", "db", "--owner", "w"])["token"].as_u64().unwrap();
    kill_now(home.daemon_pid());
    assert_eq!(ada.refusal(&["lease", "acquire", "db", "--owner", "w"]), "lease_held");
    for verb in ["renew", "release"] {
        assert_eq!(ada.refusal(&["lease", verb, "db", "--owner", "x"]), "not_holder");
        assert_eq!(bob.refusal(&["lease", verb, "db", "--owner", "w"]), "not_holder");
        assert_eq!(
            ada.refusal(&["lease", verb, "db", "--owner", "w", "--token", "0"]),
            "not_holder"
        );
        assert_eq!(ada.json(&["lease", verb, "db", "--owner", "w"])["token"], first);
    }
    assert!(bob.json(&["lease", "acquire", "db"])["token"].as_u64().unwrap() > first);
}

#[test]
fn a_lease_that_expires_goes_to_the_waiter() {
    let home = Home::new();
    home.ok(&["lease", "acquire", "db", "--owner", "slow", "--ttl", "100ms"]);
    home.ok(&["lease", "acquire", "db", "--owner", "next", "--wait", "60s"]);
    assert_eq!(home.refusal(&["lease", "renew", "db", "--owner", "slow"]), "not_holder");
    home.run(&["lease", "acquire", "db", "--wait", "1ms"]).exits(124);
}

#[test]
fn waiters_are_served_in_the_order_they_came_and_one_that_leaves_is_passed_over() {
    let home = Home::new();
    home.ok(&["lease", "acquire", "db"]);
    let mut waiters: Vec<_> = (1..=5)
        .map(|place| {
            let script = format!("echo {place} >> order");
            let waiter = home.background(&["lease", "hold", "db", "--", "sh", "-c", &script]);
            eventually("it is in line", || leases(&home)[0]["waiters"] == place);
            waiter
        })
        .collect();
    waiters[1].kill().unwrap();
    eventually("it has left", || leases(&home)[0]["waiters"] == 4);
    home.ok(&["lease", "release", "db"]);
    let codes: Vec<_> = waiters.into_iter().map(|waiter| finish(waiter).code).collect();
    assert_eq!((codes, &*home.read("order")), (vec![0, -1, 0, 0, 0], "1\n3\n4\n5\n"));
}

#[test]
fn a_lease_taken_inside_a_run_ends_with_it() {
    let home = Home::new();
    home.spawn_sh("holder", "actorctl lease acquire db; echo held; sleep 300");
    home.await_output("holder", "held");
    assert_eq!(each(&leases(&home), "owner"), json!(["run:holder"]));
    home.ok(&["kill", "holder"]);
    assert_eq!(leases(&home), json!([]));
    home.shell("ACTORCTL_ACTOR=run:holder $A lease acquire db").exits(1).complains(&["has ended"]);
}

#[test]
fn hold_renews_passes_on_the_exit_code_and_releases() {
    let home = Home::new();
    let gate = home.gate("gate");
    let script = format!("{}; exit 7", gate.pass());
    let holding =
        home.background(&["lease", "hold", "db", "--ttl", "3s", "--", "sh", "-c", &script]);
    eventually("it is renewed", || home.count_events("lease.renewed") > 0);
    gate.open();
    finish(holding).exits(7);
    assert_eq!(leases(&home), json!([]));
}

#[test]
fn hold_ends_its_command_once_the_lease_is_lost() {
    let home = Home::new();
    let script = "(setsid sleep 301 &); echo up; sleep 302";
    let mut holding =
        home.background(&["lease", "hold", "db", "--ttl", "1s", "--", "sh", "-c", script]);
    assert_eq!(next_line(&mut holding), "up\n");
    signal(holding.id() as i32, Signal::SIGSTOP);
    home.ok(&["lease", "acquire", "db", "--owner", "next", "--wait", "60s"]);
    signal(holding.id() as i32, Signal::SIGCONT);
    finish(holding).exits(1).complains(&["db", "lost"]);
    assert_eq!((home.jobs(), each(&leases(&home), "owner")), (vec![], json!(["next"])));
}

#[test]
fn a_holder_that_is_killed_outright_takes_its_whole_command_with_it() {
    let home = Home::new();
    let script = "sh -c 'echo up; sleep 300'; true";
    let mut holding = home.background(&["lease", "hold", "db", "--", "sh", "-c", script]);
    assert_eq!(next_line(&mut holding), "up\n");
    holding.kill().unwrap();
    finish(holding);
    eventually("nothing is left", || home.jobs().is_empty());
}

#[test]
fn an_adopted_run_keeps_its_lease() {
    let home = Home::new();
    let (new, gate) = (home.session("new"), home.gate("gate"));
    let script =
        format!("actorctl lease acquire db; echo held; {}; actorctl lease renew db", gate.pass());
    home.session("old").spawn_sh("holder", &script);
    home.await_output("holder", "held");
    new.run(&["session", "adopt", "old"]).exits(1).complains(&["--force"]);
    new.json(&["session", "adopt", "old", "--force"]);
    gate.open();
    new.run(&["wait", "holder"]).exits(0);
}

#[test]
fn a_hang_up_ends_the_command_and_releases_the_lease() {
    let home = Home::new();
    let hold = [
        "--default-signal=HUP",
        BINARY,
        "lease",
        "hold",
        "db",
        "--",
        "sh",
        "-c",
        "echo up; sleep 300",
    ];
    let mut holding = home.program("env").args(hold).stdout(Stdio::piped()).spawn().unwrap();
    assert_eq!(next_line(&mut holding), "up\n");
    signal(holding.id() as i32, Signal::SIGHUP);
    finish(holding).exits(143);
    assert_eq!((home.jobs(), leases(&home)), (vec![], json!([])));
}
