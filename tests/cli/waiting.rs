use serde_json::json;

use crate::support::*;

#[test]
fn w01_one_call_waits_for_any_of_several_and_a_timeout_is_distinct() {
    let home = Home::new();
    let gates = ["a", "b", "c"].map(|id| {
        let gate = home.gate(id);
        home.spawn_sh(id, &format!("{}; seq 50000; exit 3", gate.pass()));
        gate
    });
    let ran_out = home
        .run(&["wait", "a", "b", "c", "--any", "--timeout", "20ms", "--json"])
        .exits(124)
        .json();
    assert_eq!(
        (&ran_out["timed_out"], &ran_out["runs"][2]["status"]),
        (&json!(true), &json!("running"))
    );
    assert_eq!(
        home.run(&["wait", "a", "--timeout", "0s", "--json"]).exits(124).json()["result"],
        json!(null)
    );

    let waiter = home.background(&["wait", "a", "b", "c", "--any", "--json"]);
    gates[1].open();
    let first = finish(waiter).exits(3).json();
    assert_eq!((&first["run"], &first["status"]), (&json!("b"), &json!("failed")));
    let tail = first["result"]["tail"].as_str().unwrap();
    assert!(first["duration_ms"].is_u64() && tail.len() <= 4096 && tail.ends_with("50000\n"));
    home.run(&["wait", "b", "--timeout", "0s"]).exits(3);
}

#[test]
fn waiting_for_all_gives_the_first_failure_s_code() {
    let home = Home::new();
    let gate = home.gate("gate");
    home.spawn_sh("good", "true");
    home.spawn_sh("bad", &format!("{}; exit 5", gate.pass()));
    let waiter = home.background(&["wait", "good", "bad"]);
    gate.open();
    let report = finish(waiter).exits(5).stdout;
    assert!(report.contains("good done") && report.contains("bad failed"), "{report}");
}

#[test]
fn w02_a_wait_for_text_returns_when_it_is_printed_or_was() {
    let home = Home::new();
    let (ready, end) = (home.gate("ready"), home.gate("end"));
    home.spawn_sh(
        "server",
        &format!(
            r"printf 'port '; {}; printf '\033[1m8080\033[0m: ' >&1; {}",
            ready.pass(),
            end.pass()
        ),
    );
    home.run(&["wait", "server", "--for", r"port \d+", "--timeout", "50ms"]).exits(124);
    let waiter = home.background(&["wait", "server", "--for", r"^port \d+:", "--json"]);
    ready.open();
    let matched = finish(waiter).exits(0).json();
    assert_eq!(
        (&matched["status"], &matched["matched"]),
        (&json!("running"), &json!("port 8080:"))
    );
    home.ok(&["wait", "server", "--for", "8080", "--timeout", "0s"]);

    let hopeless = home.background(&["wait", "server", "--for", "never"]);
    end.open();
    finish(hopeless).exits(1).complains(&["ended (done) without printing"]);
    home.ok(&["wait", "server", "--for", "8080"]);
    assert_eq!(home.refusal(&["wait", "server", "--for", "("]), "invalid_request");
}

#[test]
fn a_match_is_found_deep_in_any_step_s_output_or_stderr() {
    let home = Home::new();
    home.template(&json!(["seq 300000", "sh -c 'echo warn >&2'"])).exits(0);
    assert_eq!(home.json(&["wait", "it", "--for", "^2345.7$"])["matched"], "234507");
    assert_eq!(home.json(&["wait", "it", "--for", "(?i)WARN"])["matched"], "warn");
    assert_eq!(home.refusal(&["wait", "it", "--for", "^$"]), "no_match");
}

#[test]
fn a_run_that_is_done_although_a_step_failed_says_so() {
    let home = Home::new();
    let plan = json!([{"label": "lint", "template": "sh -c 'exit 4'"}, "echo built"]);
    let ran = home.template(&plan).exits(0).complains(&["although 1 step failed", "code 4: lint"]);
    assert_eq!(ran.stdout, "built\n");
    home.run(&["wait", "it"]).exits(0).complains(&["although 1 step failed"]);
    let status = home.json(&["inspect", "it"]);
    assert_eq!(status["progress"], json!({"active": 0, "completed": 2, "failures": 1, "total": 2}));
    assert_eq!(status["failed_steps"], json!([{"id": "1", "title": "lint", "code": 4}]));

    let flaky = json!({"retry": 2, "template": "sh -c 'test -e tried || ! touch tried'"});
    assert_eq!(home.template(&flaky).exits(0).stderr, "");
    let rejected = json!([{"accept_output": "review_evidence", "template": ["echo chat"]}, "true"]);
    home.template(&rejected).exits(0).complains(&["step 1 failed with code 65"]);
}

#[test]
fn events_can_be_followed_to_a_run_s_end() {
    let home = Home::new();
    let gate = home.gate("gate");
    home.spawn_sh("it", &gate.pass());
    let mut follower = home.background(&["events", "it", "-f"]);
    assert!(next_line(&mut follower).contains("run.spawned"));
    home.ok(&["run", "--", "true"]);
    gate.open();
    let rest = finish(follower).exits(0).stdout;
    assert_eq!(rest.lines().count(), 3);
    assert!(rest.lines().last().unwrap().contains("run.ended"));
}
