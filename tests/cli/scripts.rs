//! Scripts written for pi-actors, which talk through files, and the manual's example.

use serde_json::json;

use crate::support::{Home, each, eventually, kill_now};

fn spawn(home: &Home, script: &str) {
    std::fs::write(home.cwd.join("actor.sh"), script).unwrap();
    home.ok(&["--session", "ada", "spawn", "--as", "actor", "-t", "bash actor.sh {state_dir}"]);
}

#[test]
fn outbox_lines_are_recorded_once_and_delivered_before_the_end() {
    let home = Home::new();
    let gate = home.gate("gate");
    spawn(
        &home,
        &format!(
            r#"exec >> "$1/outbox.jsonl"
        echo '{{"event":"progress"}}'
        echo 'not json'
        echo '{{"type":"question","delivery":"followup","id":"q","body":"which?"}}'
        {}
        echo '{{"type":"question","delivery":"followup","id":"q","body":"which?"}}'
        printf '{{"event":"last","delivery":"notify"}}'"#,
            gate.pass()
        ),
    );
    let ada = home.session("ada");
    let question = ada.receive(&["--wait", "60s"]);
    assert_eq!(
        json!([question[0]["from"], question[0]["body"], question[0]["attention"]]),
        json!(["run:actor", "which?", "followup"])
    );

    home.take_daemon_down();
    gate.open();
    home.ok(&["wait", "actor"]);
    assert_eq!(each(&ada.receive(&[]), "type"), json!(["last", "run.done"]));
    let sent = ada.json(&["inspect", "actor", "messages"]);
    assert_eq!(
        each(&sent["messages"], "type").as_array().unwrap()[..3],
        ["progress", "question", "last"]
    );
}

#[test]
fn a_new_daemon_sends_no_old_outbox_line_to_a_new_run() {
    let home = Home::new();
    let (ada, gate) = (home.session("ada"), home.gate("gate"));
    ada.spawn_sh("pruned", "sleep 300");
    let line = |to| format!(r#"echo '{{"type":"job","to":"run:{to}"}}' >> "$1/outbox.jsonl""#);
    spawn(&home, &[line("later"), line("pruned"), gate.pass()].join("\n"));
    assert_eq!(each(&ada.receive(&["run:pruned", "--wait", "60s"]), "type"), json!(["job"]));
    home.ok(&["kill", "pruned"]);
    home.ok(&["prune", "pruned"]);
    for id in ["pruned", "later"] {
        ada.spawn_sh(id, "sleep 300");
    }
    kill_now(home.daemon_pid());
    gate.open();
    home.ok(&["wait", "actor"]);
    assert_eq!([ada.receive(&["run:pruned"]), ada.receive(&["run:later"])], [json!([]), json!([])]);
    assert_eq!(
        ada.json(&["inspect", "actor", "messages"])["messages"][0]["type"],
        "outbox.refused"
    );
}

#[test]
fn a_line_that_waits_in_a_fifo_through_a_crash_is_read_once() {
    let home = Home::new();
    let gate = home.gate("gate");
    spawn(
        &home,
        &format!(
            r#"mkfifo "$1/control.fifo"; exec 3<> "$1/control.fifo"
        until read -t 0 <&3; do sleep 0.01; done; echo waiting; {}
        while read -r line <&3 && [ "$line" != stop ]; do echo "$line"; done"#,
            gate.pass()
        ),
    );
    home.ok(&["message", "run:actor", "run.message", "once"]);
    home.await_output("actor", "waiting");
    kill_now(home.daemon_pid());
    let daemon = home.daemon_pid();
    eventually("the new daemon has the pipe open", || {
        let files = std::fs::read_dir(format!("/proc/{daemon}/fd")).unwrap().flatten();
        files
            .filter_map(|fd| fd.path().read_link().ok())
            .filter(|it| it.ends_with("control.fifo"))
            .count()
            == 1
    });
    home.ok(&["message", "run:actor", "run.message", "stop"]);
    gate.open();
    home.ok(&["wait", "actor", "--timeout", "60s"]);
    assert_eq!(home.ok(&["logs", "actor"]), "waiting\nonce\n");
}

#[test]
fn a_fifo_gets_each_message_in_order_even_those_from_before_it_was_made() {
    let home = Home::new();
    let gate = home.gate("gate");
    spawn(
        &home,
        &format!(
            r#"{}; mkfifo "$1/control.fifo"
        until [ "$line" = stop ]; do read -r line < "$1/control.fifo" && echo "$line"; done"#,
            gate.pass()
        ),
    );
    home.ok(&["message", "run:actor", "run.message", "early"]);
    gate.open();
    home.await_output("actor", "early");
    eventually("it is handled", || home.json(&["inspect", "actor", "mailbox"])["unread"] == 0);
    kill_now(home.daemon_pid());
    home.ok(&["message", "run:actor", "player.next", r#"{"n":1}"#]);
    home.ok(&["message", "run:actor", "run.message", "stop"]);
    home.ok(&["wait", "actor", "--timeout", "60s"]);

    let output = home.ok(&["logs", "actor"]);
    let [first, envelope, last] = output.lines().collect::<Vec<_>>()[..] else {
        panic!("{output}")
    };
    let envelope: serde_json::Value = serde_json::from_str(envelope).unwrap();
    assert_eq!(
        json!([first, envelope["type"], envelope["body"], last]),
        json!(["early", "player.next", {"n": 1}, "stop"])
    );
}

#[test]
fn the_manual_s_three_workers_share_a_queue_and_a_room() {
    let manual = include_str!("../../docs/messages.md");
    let example = manual.split_once("## Example: three workers").unwrap().1;
    let block = |language| example.split_once(language).unwrap().1.split_once("```").unwrap().0;
    let home = Home::new();
    let ran = home.shell(&format!("set -e\n{}", block("```sh\n"))).exits(0);
    assert_eq!((&*ran.stdout, &*ran.stderr, home.jobs()), (block("```text\n"), "", vec![]));
}
