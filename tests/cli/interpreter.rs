//! Rules of running a plan that the conformance cases leave out.

use serde_json::json;

use crate::support::*;

#[test]
fn a_list_s_timeout_is_shared_by_its_steps_and_delays() {
    let home = Home::new();
    let plan = json!({"timeout": 300, "retry": 2, "template": [
        "sh -c 'echo x >> tries'", {"delay": 3_600_000, "template": "touch never"}, "touch never"]});
    home.template(&plan).exits(1).complains(&["timeout"]);
    assert!(!home.cwd.join("never").exists());
    let timeouts = home
        .events(&["it"])
        .into_iter()
        .filter(|event| event["step"] == "root" && event["reason"] == "timeout");
    assert_eq!(timeouts.count(), 2);
}

#[test]
fn a_parallel_timeout_starts_no_queued_branch() {
    let home = Home::new();
    let plan = json!({"parallel": true, "concurrency": 1, "timeout": 100, "template": ["sleep 300", "touch never"]});
    let expected = "--- branch: branch 1 status: timeout ---\nexit: 1\n--- branch: branch 2 status: timeout ---\nexit: 1";
    assert_eq!(home.template(&plan).exits(1).stdout, expected);
    assert_eq!(home.steps("it", "status"), json!(["failed", "pending"]));
}

#[test]
fn exit_0_after_a_timeout_is_a_timeout_with_nothing_added() {
    let home = Home::new();
    let plan =
        json!({"timeout": 200, "template": "sh -c 'trap \"exit 0\" TERM; sleep 300 & wait'"});
    home.template(&plan).exits(1);
    let result = &home.json(&["inspect", "it"])["result"];
    assert_eq!((&result["reason"], &result["tail"]), (&json!("timeout"), &json!("")));
}

#[test]
fn a_root_failure_lets_started_branches_finish_and_is_the_result() {
    let home = Home::new();
    let fatal = json!({"failure": "root", "template": "sh -c 'echo out; echo err >&2; exit 9'"});
    let gate = home.gate("gate");
    let slow = json!({"template": [gate.pass(), "touch finished"]});
    let plan = json!([{"parallel": true, "concurrency": 2, "template": [slow, fatal, "touch queued"]}, "touch after"]);
    let run = home.background(&["run", "--as", "it", "-t", &plan.to_string()]);
    eventually("the branch has failed", || {
        home.json(&["inspect", "it"])["progress"]["failures"] == 1
    });
    gate.open();
    assert_eq!(finish(run).exits(9).complains(&["err\n"]).stdout, "out\n");
    assert_eq!(home.steps("it", "status"), json!(["done", "done", "failed", "pending", "pending"]));
}

#[test]
fn a_parallel_step_of_a_strict_sequence_fails_for_a_failure_but_not_for_silence() {
    let home = Home::new();
    let plan = |branch| json!({"failure": "root", "template": [{"parallel": true, "template": ["true", branch]}, "echo deployed"]});
    assert_eq!(home.template(&plan("true")).exits(0).stdout, "deployed\n");
    assert_eq!(home.template(&plan("false")).exits(1).stdout, "");
}

#[test]
fn recover_reads_the_failed_attempt_and_each_attempt_the_original_stdin() {
    let home = Home::new();
    let node = json!({"retry": 2, "recover": "sh -c 'cat > seen'", "template": "sh -c 'tr a-z A-Z; test -e seen'"});
    assert_eq!(home.template(&json!(["echo in", node])).exits(0).stdout, "IN\n");
    assert_eq!(home.read("seen"), "IN\n");
    assert_eq!(home.steps("it", "id"), json!(["1", "2", "2.recover"]));
    assert_eq!(home.steps("it", "attempts"), json!([1, 2, 1]));
}

#[test]
fn a_join_shows_the_last_thousand_characters_of_stderr() {
    let home = Home::new();
    let noisy = "sh -c 'printf \"é%.0s\" $(seq 9000) >&2; exit 2'";
    let join =
        home.template(&json!({"parallel": true, "template": ["printf ok", noisy]})).exits(0).stdout;
    assert!(join.ends_with(&format!("exit: 2\nstderr: {}", "é".repeat(1000))));
}

#[test]
fn the_evidence_marker_is_found_in_large_output_and_through_lists() {
    let home = Home::new();
    let review = |first: &str| {
        json!({"accept_output": "review_evidence", "template": [
        format!("sh -c 'yes \"\" | head -n 20000; echo {first}; seq 20000'"), {"when": false, "template": "false"}]})
    };
    home.template(&review("ACTOR_REVIEW_RESULT")).exits(0);
    home.template(&review("ACTOR_REVIEW_RESULT: fine")).exits(65).complains(&["output rejected"]);
}

#[test]
fn a_large_join_feeds_every_branch_of_the_next_fan_out() {
    let home = Home::new();
    let produce = json!({"parallel": true, "repeat": 3, "template": "seq 100000"});
    let consume = json!({"parallel": true, "repeat": 4, "template": "grep -cx 100000"});
    assert_eq!(home.template(&json!([produce, consume, "grep -cx 3"])).exits(0).stdout, "4\n");
    let piped = || {
        files_in(&home.path.join("runs"))
            .iter()
            .any(|file| file.to_string_lossy().contains("piped"))
    };
    eventually("the joined copy is removed", || !piped());
}

#[test]
fn a_fan_out_wider_than_the_caller_s_descriptor_limit_runs() {
    let home = Home::new();
    let gate = home.gate("gate");
    let plan =
        json!({"parallel": true, "concurrency": 150, "repeat": 150, "template": gate.pass()});
    home.shell(&format!("ulimit -Sn 64; $A spawn --as it -t '{plan}'")).exits(0);
    eventually("all are waiting", || home.pids_of("flock").len() == 150);
    gate.open();
    assert_eq!(
        home.json(&["wait", "it"])["progress"],
        json!({"active": 0, "completed": 150, "failures": 0, "total": 150})
    );
}

#[test]
fn a_timeout_counts_the_time_between_commands_too() {
    let home = Home::new();
    let unstartable = json!({"retry": 1_000_000, "template": "no-such-program-zq"});
    let lingering = json!({"repeat": 1000, "template": "sh -c 'sleep 300 &'"});
    for plan in [unstartable, lingering] {
        let status = home.json(&["run", "--timeout", "300ms", "-t", &plan.to_string()]);
        assert_eq!(status["result"]["reason"], "timeout");
    }
    assert_eq!(home.jobs(), [""; 0]);
}

#[test]
fn a_list_that_runs_no_command_is_not_retried_and_a_vast_one_holds_nobody_up() {
    let home = Home::new();
    let skipped = json!({"when": false, "template": "true"});
    home.template(&json!({"retry": 4_000_000_000_u32, "accept_output": "review_evidence", "template": [skipped]})).exits(65);

    home.template(&json!({"repeat": 2500, "template": [skipped]})).exits(0);
    let events = home.events(&["it"]);
    assert_ne!(events[0]["at"], events[events.len() - 1]["at"], "it took several commits");
}

#[test]
fn output_whose_file_has_gone_is_never_passed_off_as_whole() {
    let home = Home::new();
    let plan = json!({"parallel": true, "concurrency": 1, "template": ["seq 5000", "rm -r {state_dir}/output"]});
    home.template(&plan).exits(1).complains(&["bytes of the result are missing"]);
    let branches = ["truncate -s 5 {state_dir}/output/1.stdout", "wc -l"];
    let plan = json!(["seq 5000", {"parallel": true, "concurrency": 1, "template": branches}]);
    assert!(home.template(&plan).stdout.contains("incomplete pipeline stdin"));
}
