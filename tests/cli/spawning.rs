use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::*;

#[test]
fn b29_stdin_is_empty_unless_asked_for() {
    let home = Home::new();
    let mut run = home.command(&["run", "--", "cat"]);
    let mut run = run
        .stdin(std::process::Stdio::piped())
        .stdout(std::process::Stdio::piped())
        .spawn()
        .unwrap();
    let _held_open = run.stdin.take();
    assert_eq!(finish(run).exits(0).stdout, "");

    let script = r#"
        echo small | $A run --stdin - -- cat
        seq 200000 > big; $A run --stdin big -t '["cat", "wc -l"]'
        $A run --stdin <(seq 3) -t '{"parallel": true, "template": ["wc -l", "tail -n 1"]}' | grep -c ^3
        $A run --stdin /dev/stdin -- head -n 1 < big
    "#;
    assert_eq!(home.shell(script).exits(0).stdout, "small\n200000\n2\n1\n");
}

#[test]
fn stdin_past_the_limit_is_refused_and_leaves_nothing() {
    let home = Home::new();
    home.shell("yes | $A run --max-output 1MB --stdin - -- touch ran")
        .exits(1)
        .complains(&["stdin is over the limit"]);
    home.shell("seq 99999 | $A run --stdin - no-such-recipe").exits(1);
    home.run(&["run", "--stdin", "absent", "--", "cat"]).exits(1).complains(&["absent"]);
    assert_eq!(files_in(&home.path.join("runs")), [] as [std::path::PathBuf; 0]);
}

#[test]
fn b30_a_run_has_its_caller_s_directory_environment_and_umask() {
    let home = Home::new();
    let script = r#"
        X=old Y=1 $A run -- true
        mkdir elsewhere; cd elsewhere; umask 027; ulimit -Sn 500
        X=new $A run -- bash -c 'pwd; echo $X ${Y-none}; umask; ulimit -Sn'
    "#;
    assert_eq!(
        home.shell(script).exits(0).stdout,
        format!("{}/elsewhere\nnew none\n0027\n500\n", home.cwd.display())
    );
}

#[test]
fn a_step_starts_with_default_signals_and_knows_who_it_is() {
    let home = Home::new();
    let masks = home
        .shell("trap '' INT TERM HUP CHLD; $A run -- grep -E 'Sig(Ign|Blk)' /proc/self/status")
        .exits(0)
        .stdout;
    // The C library keeps two real-time signals for itself.
    assert!(
        masks.lines().all(|mask| u64::from_str_radix(&mask[8..], 16).unwrap() & 0x7fff_ffff == 0),
        "{masks}"
    );
    let who = home.ok(&[
        "run",
        "--as",
        "me",
        "--",
        "printenv",
        "ACTORCTL_HOME",
        "ACTORCTL_ACTOR",
        "ACTORCTL_BIN",
    ]);
    assert_eq!(who, format!("{}\nrun:me\n{BINARY}\n", home.path.display()));
}

#[test]
fn b31_the_environment_never_reaches_the_disk_and_the_home_is_private() {
    let home = Home::new();
    fs::create_dir(&home.path).unwrap();
    let script = r#"
        umask 0; export SECRET_TOKEN=hunter2-of-the-env
        $A run --as it --key k -t '["sh -c \"test $SECRET_TOKEN && seq 9999\"", "ls {state_dir}"]' || exit
        for view in status steps tail artifacts files events; do $A inspect it $view --json; done; $A events; $A ls
    "#;
    assert!(!home.shell(script).exits(0).stdout.contains("hunter2"));
    home.ok(&["daemon", "stop"]);
    let files = files_in(&home.path);
    assert!(files.len() >= 6, "{files:?}");
    for file in files {
        assert!(
            !String::from_utf8_lossy(&fs::read(&file).unwrap()).contains("hunter2"),
            "{file:?}"
        );
        let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!((mode(&file), mode(file.parent().unwrap())), (0o600, 0o700), "{file:?}");
    }
}

#[test]
fn b32_arguments_arrive_unchanged() {
    let home = Home::new();
    assert_eq!(home.ok(&["run", "--", "sh", "-c", "true && echo \"a  b\""]), "a  b\n");
    let mut odd =
        home.command(&["run", "--", "printf", "[%s]", "", "{x}", "$HOME", "a=b", "--json", "*"]);
    odd.arg(OsStr::from_bytes(b"\xff\n")).env("ODD", OsStr::from_bytes(b"\xfe"));
    assert_eq!(odd.output().unwrap().stdout, b"[][{x}][$HOME][a=b][--json][*][\xff\n]");
}

#[test]
fn w07_simultaneous_spawns_with_one_key_make_one_run() {
    let home = Home::new();
    let spawn = ["spawn", "--json", "--key", "nightly", "--", "sh", "-c", "echo x >> ran"];
    let clients: Vec<_> = (0..10).map(|_| home.background(&spawn)).collect();
    let mut ids: Vec<_> =
        clients.into_iter().map(|client| finish(client).exits(0).json()["run"].clone()).collect();
    ids.dedup();
    assert_eq!(ids.len(), 1);
    home.ok(&["wait", ids[0].as_str().unwrap()]);
    home.ok(&["daemon", "stop"]);
    assert_eq!(home.run(&spawn).json()["run"], ids[0]);
    assert_eq!(home.read("ran"), "x\n");

    assert_eq!(home.refusal(&["spawn", "--key", "nightly", "--", "true"]), "key_reused");
    home.ok(&["--session", "another", "spawn", "--key", "nightly", "--", "true"]);
}

#[test]
fn a_run_is_named_after_its_recipe_unless_that_is_live_or_another_owner_s() {
    let home = Home::new();
    let gate = home.gate("gate");
    home.write(
        "recipes/build.json",
        json!({"template": [gate.pass(), "echo {run_id}"]}).to_string(),
    );
    assert_eq!(home.json(&["spawn", "build"])["run"], "build");
    let second = home.json(&["spawn", "build"])["run"].as_str().unwrap().to_owned();
    assert!(second.starts_with("build-"));
    assert_eq!(home.refusal(&["spawn", "--as", "run:build", "--", "true"]), "run_id_taken");
    gate.open();
    assert_eq!(home.json(&["wait", &second])["result"]["tail"], format!("{second}\n"));
    home.ok(&["wait", "build"]);
    assert_eq!(home.ok(&["run", "build"]), "build\n");
    assert!(home.ok(&["--session", "s", "run", "build"]).starts_with("build-"));
    for bad in ["..", "a/b", "", "a b"] {
        assert_eq!(home.refusal(&["spawn", "--as", bad, "--", "true"]), "invalid_request");
    }
}

#[test]
fn reusing_an_id_keeps_the_earlier_run_s_history() {
    let home = Home::new();
    let old = home.json(&["run", "--as", "it", "--", "echo", "old"]);
    let new = home.json(&["run", "--as", "it", "--", "echo", "new"]);
    assert_ne!(old["state_dir"], new["state_dir"]);
    assert_eq!(home.ok(&["logs", "run:it"]), "new\n");
    assert_eq!(home.ok(&["logs", old["run_instance_id"].as_str().unwrap()]), "old\n");
    assert_eq!(home.json(&["ls"])["totals"]["done"], 2);
}

#[test]
fn a_session_neither_sees_nor_touches_another_s_runs() {
    let home = Home::new();
    assert_eq!(
        home.json(&["spawn", "--as", "mine", "--session", "a", "--", "sleep", "300"])["owner"],
        "a"
    );
    for verb in ["inspect", "logs", "kill", "wait", "events"] {
        assert_eq!(home.refusal(&["--session", "b", verb, "mine"]), "session_mismatch");
    }
    assert_eq!(home.json(&["--session", "b", "ls"])["runs"], json!([]));
    assert_eq!(home.ok(&["--session", "b", "events"]), "");
    assert_eq!(home.json(&["ls"])["runs"][0]["owner"], "a");
    home.shell("ACTORCTL_SESSION=a $A kill mine").exits(0);
    assert_eq!(home.json(&["--session", "a", "ls"])["totals"]["killed"], 1);
    assert_eq!(home.json(&["--session", "b", "ls"])["totals"]["killed"], 0);
    assert_eq!(
        home.refusal(&["--session", "b", "spawn", "--as", "mine", "--", "true"]),
        "run_id_taken"
    );
}

#[test]
fn the_recipe_that_runs_is_the_one_just_saved_and_the_user_s_beats_the_packaged() {
    let home = Home::new();
    for version in 0..5 {
        home.write(
            "recipes/repo-survey.md",
            format!("---\n---\n```template\necho v{version}\n```\n"),
        );
        assert_eq!(home.ok(&["run", "repo-survey"]), format!("v{version}\n"));
    }
    home.write("config.toml", "\u{feff}recipe_root = 'elsewhere'\r\n");
    home.write("elsewhere/moved.json", r#"{"template": "echo {agent}"}"#);
    assert_eq!(home.ok(&["run", "moved"]), format!("{}\n", home.path.display()));
}

#[test]
fn injected_values_cannot_be_overridden() {
    let home = Home::new();
    let template = "echo {run_id} {actor_address} {default_room} {state_dir} {communication_file}";
    let ran =
        home.run(&["run", "--as", "it", "-t", template, "run_id=mine"]).complains(&["run_id"]);
    let state_dir = home.json(&["inspect", "it"])["state_dir"].as_str().unwrap().to_owned();
    assert_eq!(
        ran.stdout,
        format!("it run:it room:it {state_dir} {state_dir}/communication.json\n")
    );
    assert_eq!(fs::read_to_string(format!("{state_dir}/stdout.log")).unwrap(), ran.stdout);
    home.run(&["run", "-t", "echo {current_model}"]).exits(1).complains(&["current_model"]);
}

#[test]
fn programs_are_found_as_a_shell_would_find_them() {
    let home = Home::new();
    let script = r#"
        mkdir bin; echo 'echo plain $1' > bin/plain; chmod +x bin/plain; echo 'echo unmarked' > bin/unmarked.sh
        PATH=bin:$PATH $A run -- plain 1
        HOME=$PWD $A run -t '~/bin/plain 2'
        $A run -- bin/unmarked.sh
        chmod -x bin/plain; $A run -- bin/plain
    "#;
    let ran = home.shell(script).exits(1).complains(&["`bin/plain`", "chmod +x"]);
    assert_eq!(ran.stdout, "plain 1\nplain 2\nunmarked\n");
}

#[test]
fn the_packaged_survey_describes_a_repository() {
    let home = Home::new();
    home.run(&["run", "repo-survey"]).exits(128).complains(&["not a git repository"]);
    let repo = "git init -q . && echo '// TODO mend' > lib.rs && git add . && git -c user.name=Ada -c user.email=a@b commit -qm Begin";
    home.shell(repo).exits(0);
    let survey = home.ok(&["run", "repo-survey"]);
    for finding in ["Begin", "1\tAda", "1 lib.rs", "1 .rs", "lib.rs:1:// TODO mend"] {
        assert!(survey.contains(finding), "{finding} is not in {survey}");
    }
}

#[test]
fn a_session_s_step_speaks_as_that_session() {
    let home = Home::new();
    home.ok(&["run", "--as", "private", "--", "true"]);
    let seen = home.ok(&["--session", "s", "run", "--as", "own", "--", BINARY, "ls"]);
    assert!(seen.contains("own") && !seen.contains("private"), "{seen}");
}
