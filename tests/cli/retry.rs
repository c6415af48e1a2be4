use serde_json::{Value, json};

use crate::support::*;

/// Retries `it`, and returns the commands that ran, sorted.
fn retry(home: &Home, args: &[&str]) -> String {
    std::fs::write(home.cwd.join("ran"), "").unwrap();
    home.ok(&[&["retry", "it"], args].concat());
    home.run(&["wait", "it"]);
    let ran = home.read("ran");
    let mut ran: Vec<_> = ran.lines().collect();
    ran.sort_unstable();
    ran.join(" ")
}

fn mend(home: &Home) {
    std::fs::write(home.cwd.join("mended"), "").unwrap();
}

fn result(home: &Home) -> Value {
    home.json(&["inspect", "it"])["result"].take()
}

#[test]
fn when_the_merge_after_five_reviewers_fails_only_the_merge_runs_again() {
    let home = Home::new();
    let reviewers = json!({"parallel": true, "repeat": 5, "delay": 1, "template": noted("r{index}", "seq 5000; echo verdict $$")});
    let merge = noted("merge", "grep verdict | tee -a read | wc -l; test -n \"$KEY\" && pwd");
    home.template(&json!([reviewers, merge])).exits(1);
    let before = home.json(&["inspect", "it"]);
    home.ok(&["daemon", "stop"]);

    let retried = home.shell("cd /; KEY=present $A retry it --json").exits(0).json();
    for same in ["run", "run_instance_id", "state_dir", "created_at"] {
        assert_eq!(retried[same], before[same]);
    }
    let status = home.json(&["wait", "it"]);
    assert_eq!((&status["status"], &status["retries"]), (&json!("done"), &json!(1)));
    assert_eq!(status["result"]["tail"], format!("5\n{}\n", home.cwd.display()));
    assert_eq!(status["progress"], json!({"active": 0, "completed": 6, "failures": 0, "total": 6}));
    assert_eq!(home.read("ran").lines().count(), 7);
    let read = home.read("read");
    assert_eq!(read[..read.len() / 2], read[read.len() / 2..]);
    assert_eq!(home.steps("it", "reused"), json!([true, true, true, true, true, false]));
    assert_eq!(home.steps("it", "attempts"), json!([1, 1, 1, 1, 1, 2]));
    assert!(home.ok(&["logs", "it", "--step", "1.3"]).contains("verdict"));
    assert_eq!(
        home.json(&["ls"])["totals"],
        json!({"running": 0, "done": 1, "failed": 0, "killed": 0, "cancelled": 0, "exited": 0})
    );
    home.ok(&["replay"]);
}

#[test]
fn a_step_runs_again_when_anything_before_it_does_but_its_siblings_do_not() {
    let home = Home::new();
    let fan = json!({"parallel": true, "template": [noted("good", "true"), noted("bad", "test -e mended")]});
    home.template(&json!([
        noted("first", "true"),
        fan,
        noted("after", "true"),
        noted("last", "false")
    ]))
    .exits(1);
    mend(&home);
    assert_eq!(retry(&home, &[]), "after bad last");
    assert_eq!(retry(&home, &[]), "last");
}

#[test]
fn new_values_and_from_rerun_what_they_affect() {
    let home = Home::new();
    let plan = json!([
        noted("a", "echo {one}"),
        {"when": "extra", "template": noted("extra", "true")},
        {"label": "middle", "output": "name", "template": [noted("b", "echo {two}"), noted("c", "true")]},
        noted("d", "cat; false"),
    ]);
    home.run(&["run", "--as", "it", "-t", &plan.to_string(), "one=1", "two=2", "name=x"]).exits(1);
    assert_eq!(retry(&home, &["unused=1"]), "d");
    assert_eq!(retry(&home, &["two=changed"]), "b c d");
    assert_eq!(retry(&home, &[]), "d");
    assert_eq!((retry(&home, &["name=y"]), &result(&home)["tail"]), ("d".into(), &json!("y")));
    assert_eq!(retry(&home, &["extra=yes"]), "b c d extra");
    assert_eq!(retry(&home, &["--from", "3.2"]), "c d");
    assert_eq!(retry(&home, &["--from", "middle"]), "b c d");
    home.run(&["retry", "it", "--from", "midle"]).exits(1).complains(&["did you mean `middle`"]);
}

#[test]
fn the_plan_comes_from_the_log_unless_reloaded() {
    let home = Home::new();
    let part = |last: &str| json!({"template": [noted("build", "echo built"), last]}).to_string();
    home.write(
        "recipes/it.json",
        r#"{"imports": {"part": "./lib/part.json"}, "template": {"name": "part"}}"#,
    );
    home.write("recipes/lib/part.json", part(&noted("old", "false")));
    home.run(&["run", "it"]).exits(1);

    std::fs::remove_file(home.path.join("recipes/lib/part.json")).unwrap();
    assert_eq!(retry(&home, &[]), "old");
    home.run(&["retry", "it", "--reload"]).exits(1).complains(&["part.json"]);
    home.write("recipes/lib/part.json", part(&noted("new", "cat")));
    assert_eq!(retry(&home, &[]), "old");
    assert_eq!(
        (retry(&home, &["--reload"]), &result(&home)["tail"]),
        ("new".into(), &json!("built\n"))
    );
}

#[test]
fn a_group_with_recover_recovers_and_then_starts_from_its_beginning() {
    let home = Home::new();
    let group = |name: &str, last: &str| json!({"recover": noted(&format!("undo-{name}"), "cat > failure"), "template": [noted(name, "true"), last]});
    home.template(&json!([
        group("safe", "true"),
        group("setup", &noted("test", "echo why; test -e mended"))
    ]))
    .exits(1);
    mend(&home);
    retry(&home, &[]);
    assert_eq!(
        (home.read("ran"), home.read("failure")),
        ("undo-setup\nsetup\ntest\n".into(), "why\n".into())
    );
    assert_eq!(result(&home)["code"], 0);
}

#[test]
fn killed_and_exited_runs_go_on_from_where_they_were_cut_short() {
    let home = Home::new();
    let waits =
        noted("waits", "trap \"exit 0\" TERM; echo up; test -e mended && exit; sleep 300 & wait");
    home.write(
        "recipes/it.json",
        json!({"template": [noted("count", "wc -l"), waits, noted("last", "true")]}).to_string(),
    );
    home.shell("seq 9999 | $A spawn it --stdin -").exits(0);
    home.await_output("it", "up");
    home.ok(&["kill", "it"]);

    let keeper = pid(&home.json(&["retry", "it"])["keeper_pid"]);
    eventually("it waits again", || home.read("ran") == "count\nwaits\nwaits\n");
    kill_now(keeper);
    assert_eq!(home.json(&["wait", "it"])["status"], "exited");
    mend(&home);
    assert_eq!(retry(&home, &[]), "last waits");
    assert_eq!(retry(&home, &["--from", "1"]), "count last waits");
    assert_eq!(home.ok(&["logs", "it"]), "9999\nup\n");
}

#[test]
fn steps_from_an_earlier_attempt_of_their_list_are_not_reused() {
    let home = Home::new();
    let slow = json!({"delay": 1, "template": noted("b", "cat")});
    let first = noted(
        "a",
        "echo $$; if [ -e tried ]; then echo second; test -e mended || sleep 300; fi; touch tried",
    );
    home.ok(&[
        "spawn",
        "--as",
        "it",
        "-t",
        &json!({"retry": 2, "template": [first, slow, noted("c", "test -e mended")]}).to_string(),
    ]);
    home.await_output("it", "second");
    home.ok(&["kill", "it"]);
    mend(&home);
    assert_eq!(retry(&home, &[]), "a b c");
}

#[test]
fn a_group_that_had_succeeded_also_recovers_before_it_runs_again() {
    let home = Home::new();
    let group = json!({"recover": noted("undo", "true"), "template": [noted("a", "true"), noted("b", "true")]});
    home.template(&json!([group, noted("last", "false")])).exits(1);
    assert_eq!(retry(&home, &["--from", "1.2"]), "a b last undo");
}

#[test]
fn when_a_group_rejects_its_output_only_the_steps_that_gave_it_run_again() {
    let home = Home::new();
    let reviewers =
        json!({"parallel": true, "repeat": 2, "template": noted("r{index}", "echo fine")});
    let merge = noted("merge", "test -e mended && echo ACTOR_REVIEW_RESULT; true");
    home.template(&json!({"accept_output": "review_evidence", "template": [reviewers, merge]}))
        .exits(65);
    mend(&home);
    assert_eq!((retry(&home, &[]), &result(&home)["code"]), ("merge".into(), &json!(0)));

    let branches = [noted("usable", "echo fine"), noted("silent", "true")];
    home.template(
        &json!({"parallel": true, "min_successful": 2, "failure": "branch", "template": branches}),
    )
    .exits(1);
    assert_eq!(retry(&home, &[]), "silent");
}

#[test]
fn dropping_the_bad_branch_costs_the_others_nothing_and_a_done_run_can_mend_a_failure() {
    let home = Home::new();
    let fan = json!({"parallel": true, "args": ["xs:array"], "repeat": "{xs.length}", "template": noted("{xs[index]}", "echo hi; [ {xs[index]} != b ]")});
    home.run(&[
        "run",
        "--as",
        "it",
        "-t",
        &json!([fan, noted("after", "true")]).to_string(),
        r#"xs=["a","b","c"]"#,
    ])
    .exits(0);
    assert_eq!(retry(&home, &[]), "after b");
    assert_eq!(retry(&home, &[r#"xs=["a","c","d"]"#]), "after d");
}

#[test]
fn output_that_was_cut_changed_or_lost_is_made_again() {
    let home = Home::new();
    let plan = json!([noted("make", "seq 100000"), noted("use", "wc -l; false")]).to_string();
    let state_dir =
        home.json(&["run", "--as", "it", "--max-output", "1000", "-t", &plan])["state_dir"].take();
    let output = format!("{}/output", state_dir.as_str().unwrap());
    assert_eq!(retry(&home, &["--max-output", "1MB"]), "make use");
    assert_eq!(retry(&home, &[]), "use");
    home.shell(&format!("printf 9 1<> {output}/3.stdout")).exits(0);
    assert_eq!(retry(&home, &[]), "make use");
    std::fs::remove_dir_all(output).unwrap();
    assert_eq!(
        (retry(&home, &[]), &result(&home)["tail"]),
        ("make use".into(), &json!("100000\n"))
    );
}

#[test]
fn a_retry_can_have_more_time_and_replaces_only_our_result_files() {
    let home = Home::new();
    let plan = json!([
        "sh -c 'echo mine > {state_dir}/stderr.log'",
        "sh -c 'test -e mended || exec sleep 300; sleep 0.6; echo new'"
    ]);
    let state_dir = home.json(&[
        "run",
        "--as",
        "it",
        "--timeout",
        "500ms",
        "-t",
        &plan.to_string(),
    ])["state_dir"]
        .take();
    mend(&home);
    retry(&home, &["--timeout", "0s"]);
    let read =
        |name| std::fs::read_to_string(format!("{}/{name}", state_dir.as_str().unwrap())).unwrap();
    assert_eq!((read("stdout.log"), read("stderr.log")), ("new\n".into(), "mine\n".into()));
}

#[test]
fn a_wait_for_text_does_not_match_what_was_printed_before_the_retry() {
    let home = Home::new();
    home.spawn_sh("it", "test -e mended && exec sleep 300; echo ready; false");
    home.run(&["wait", "it"]).exits(1);
    mend(&home);
    home.ok(&["retry", "it"]);
    home.run(&["wait", "it", "--for", "ready", "--timeout", "0s"]).exits(124);
    assert_eq!(home.ok(&["logs", "it", "--attempt", "1"]), "ready\n");
}

#[test]
fn only_one_of_several_retries_at_once_runs_and_the_wrong_runs_are_refused() {
    let home = Home::new();
    home.spawn_sh("it", "echo x >> ran; test -e mended && exec sleep 300");
    home.run(&["wait", "it"]).exits(1);
    let old = home.json(&["inspect", "it"])["run_instance_id"].take();
    mend(&home);
    let clients: Vec<_> = (0..6).map(|_| home.background(&["retry", "it"])).collect();
    assert_eq!(clients.into_iter().map(finish).filter(|ran| ran.code == 0).count(), 1);
    assert_eq!(home.refusal(&["retry", "it"]), "runs_live");
    home.ok(&["kill", "it"]);
    assert_eq!(home.refusal(&["retry", "it", "name=value"]), "invalid_request");
    assert_eq!(home.refusal(&["--session", "other", "retry", "it"]), "session_mismatch");

    home.spawn_sh("it", "sleep 300");
    assert_eq!(home.refusal(&["retry", old.as_str().unwrap()]), "run_id_taken");
    home.ok(&["kill", "it"]);
    home.ok(&["retry", old.as_str().unwrap()]);
    assert_eq!(home.json(&["inspect", "it"])["run_instance_id"], old);

    home.ok(&["run", "--as", "fine", "--", "true"]);
    home.run(&["retry", "fine"]).exits(1).complains(&["is done", "--from"]);
    home.ok(&["replay"]);
}
