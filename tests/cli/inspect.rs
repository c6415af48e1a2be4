use serde_json::{Value, json};

use crate::support::{each, *};

#[test]
fn steps_show_each_command_as_it_stands() {
    let home = Home::new();
    let gate = home.gate("gate");
    let checks =
        json!({"parallel": true, "label": "checks", "template": ["sh -c 'exit 3'", gate.pass()]});
    home.ok(&[
        "spawn",
        "--as",
        "it",
        "-t",
        &json!(["echo 'a b'", {"when": "no", "template": "x"}, checks, "true"]).to_string(),
    ]);
    eventually("one check has failed", || {
        home.json(&["inspect", "it"])["progress"]["failures"] == 1
    });
    assert_eq!(home.steps("it", "id"), json!(["1", "2", "3.1", "3.2", "4"]));
    assert_eq!(
        home.steps("it", "status"),
        json!(["done", "skipped", "failed", "running", "pending"])
    );
    assert_eq!(home.steps("it", "code"), json!([0, null, 3, null, null]));
    assert_eq!(home.steps("it", "label"), json!([null, null, "checks", "checks", null]));
    assert_eq!(home.steps("it", "argv")[0], json!(["echo", "a b"]));
    let status = home.json(&["inspect", "it"]);
    assert!(is_alive(pid(&status["keeper_pid"])) && status["result"].is_null());
    assert_eq!(status["active_steps"][0]["id"], "3.2");
}

#[test]
fn artifacts_and_files_are_reported_as_they_are_on_disk() {
    let home = Home::new();
    let recipe = json!({
        "artifacts": {"report": "{name}.md", "notes": {"path": "{state_dir}/notes", "required": true}},
        "template": "sh -c 'printf abc > \"$1\".md; echo mine > \"$2\"/result.json; echo out' sh {name} {state_dir}",
    });
    home.write("recipes/it.json", recipe.to_string());
    home.ok(&["run", "it", "name=my report"]);
    let artifacts = &home.json(&["inspect", "it", "artifacts"])["artifacts"];
    assert_eq!(artifacts[0]["path"], home.cwd.join("my report.md").to_str().unwrap());
    assert_eq!(
        artifacts[0]["sha256"],
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    );
    assert_eq!((&artifacts[0]["size"], &artifacts[1]["exists"]), (&json!(3), &json!(false)));
    assert!(home.ok(&["inspect", "it", "artifacts"]).contains("missing (required)"));

    let files = home.json(&["inspect", "it", "files", "--lines", "3"]);
    assert_eq!(
        each(&files["files"], "path"),
        json!(["communication.json", "result.json", "stderr.log"])
    );
    assert_eq!(files["files"][1]["size"], 5);
}

#[test]
fn asking_for_the_files_writes_the_result_s() {
    let home = Home::new();
    home.run(&["run", "--as", "it", "--", "sh", "-c", "echo out; echo err >&2; exit 4"]).exits(4);
    let state_dir =
        home.json(&["inspect", "it", "files"])["state_dir"].as_str().unwrap().to_owned();
    let read = |name| std::fs::read_to_string(format!("{state_dir}/{name}")).unwrap();
    assert_eq!((read("stdout.log"), read("stderr.log")), ("out\n".into(), "err\n".into()));
    assert_eq!(serde_json::from_str::<Value>(&read("result.json")).unwrap()["code"], 4);
}

#[test]
fn views_hide_secrets_and_output_does_not() {
    let home = Home::new();
    let template = "echo {api_key} {max_tokens} --password zebra1 'Authorization: Bearer zebra2' \
        DB_TOKEN=zebra3 postgres://me:zebra4@db --token=zebra5 {config}";
    let values = r#"{"config": {"client_secret": "zebra6"}, "max_tokens": 4096}"#;
    let ran = home
        .run(&["run", "--as", "it", "-t", template, "api_key=zebra0", "--values", values])
        .exits(0);
    assert_eq!(ran.stdout.matches("zebra").count(), 7);
    assert_eq!(home.ok(&["logs", "it"]), ran.stdout);

    let mut status = home.json(&["inspect", "it"]);
    status["result"].take();
    assert_eq!(
        status["values"],
        json!({"config": {"client_secret": "[REDACTED]"}, "max_tokens": 4096, "api_key": "[REDACTED]"})
    );
    for view in [
        status.to_string(),
        home.ok(&["ls"]),
        home.ok(&["events"]),
        home.ok(&["inspect", "it", "steps", "--json"]),
    ] {
        assert!(!view.contains("zebra") && view.contains("[REDACTED]"), "{view}");
    }
}

#[test]
fn what_users_wrote_cannot_steer_the_terminal() {
    let home = Home::new();
    let plan = json!({"artifacts": {"a": "\u{1b}[2J"}, "template": [{"label": "\u{1b}]0;x\u{7}", "template": "false \u{1b}[2J"}, "true"]});
    let ran = home.template(&plan);
    let views =
        ["status", "steps", "artifacts", "events"].map(|view| home.ok(&["inspect", "it", view]));
    assert!(!format!("{}{}{}", ran.stderr, views.concat(), home.ok(&["ls"])).contains('\u{1b}'));
}

#[test]
fn w13_a_list_shows_the_live_runs_and_totals_and_history_on_request() {
    let home = Home::new();
    let mut socket = home.connect();
    let spawn =
        json!({"what": {"command": ["/bin/true"]}, "surroundings": {"cwd": "/", "env": []}});
    for _ in 0..1000 {
        let run = socket.call("spawn", spawn.clone())["result"]["status"]["run"].take();
        socket.call("wait", json!({"runs": [run]}));
    }
    drop(socket);
    home.spawn_sh("one", "sleep 300");
    home.spawn_sh("two", "sleep 300");

    let listing = home.ok(&["ls"]);
    let lines: Vec<_> = listing.lines().collect();
    assert!(lines[1].starts_with("two ") && lines[2].starts_with("one "), "{listing}");
    assert_eq!((lines.len(), lines[13]), (14, "2 running, 1000 done (--all lists them all)"));
    assert_eq!(home.json(&["ls", "--all"])["runs"].as_array().unwrap().len(), 1002);

    let seqs: Vec<_> =
        home.events(&[]).iter().map(|event| event["seq"].as_u64().unwrap()).collect();
    assert_eq!(seqs, (1..=4004).collect::<Vec<_>>());
    assert_eq!(home.events(&["--since", "4001"]).len(), 3);
}

#[test]
fn interleaved_runs_each_have_their_own_events() {
    let home = Home::new();
    let plan = r#"{"repeat": 150, "template": "true"}"#;
    for id in ["a", "b", "c"] {
        home.ok(&["spawn", "--as", id, "-t", plan]);
    }
    home.ok(&["wait", "a", "b", "c"]);
    let all = home.events(&[]);
    for id in ["a", "b", "c"] {
        let own: Vec<_> =
            all.iter().filter(|event| event["stream"] == format!("run:{id}")).cloned().collect();
        assert_eq!((own.len(), &home.events(&[id])), (304, &own));
        assert_eq!(home.events(&[id, "--since", &own[199]["seq"].to_string()]), own[200..]);
        assert_eq!(
            home.json(&["inspect", id, "events", "--lines", "5"])["events"],
            json!(own[299..])
        );
    }
}

#[test]
fn replay_rebuilds_the_same_views_with_no_recipe_file_and_runs_nothing() {
    let home = Home::new();
    let recipe = json!({"parallel": true, "template": [{"retry": 2, "template": "sh -c 'echo x >> ran; false'"}, "seq 9999"]});
    home.write("recipes/it.json", recipe.to_string());
    home.ok(&["run", "it", "--key", "k", "--session", "s"]);
    home.spawn_sh("gone", "sleep 300");
    home.ok(&["kill", "gone"]);
    std::fs::remove_file(home.path.join("recipes/it.json")).unwrap();
    let views = || {
        [
            &["ls", "--all"][..],
            &["inspect", "it"],
            &["inspect", "it", "steps"],
            &["logs", "it"],
            &["inspect", "gone"],
            &["replay"],
        ]
        .map(|args| home.json(args))
    };
    let before = views();
    assert_eq!(
        (&before[5]["ok"], &before[5]["events"]),
        (&json!(true), &json!(home.events(&[]).len()))
    );
    assert_eq!(home.json(&["replay", "--rebuild"]), before[5]);
    home.ok(&["daemon", "stop"]);
    assert_eq!(views(), before);
    assert_eq!(home.read("ran"), "x\nx\n");
    home.ok(&["run", "--", "true"]);
    assert_ne!(home.json(&["replay"])["digest"], before[5]["digest"]);
}

#[test]
fn recipes_are_listed_shown_and_checked() {
    let home = Home::new();
    home.write("recipes/greet.md", "---\ndescription: Says hello\nargs: who, times:int=2\ncolour: red\n---\n```template\necho {who} {times}\n```\n");
    home.write("recipes/broken.json", "{\n  \"template\": 7,,\n}");
    let listed = home.json(&["recipes", "ls"]);
    let entry = |name| {
        listed["recipes"].as_array().unwrap().iter().find(|recipe| recipe["name"] == name).unwrap()
    };
    assert_eq!(
        (&entry("greet")["source"], &entry("greet")["valid"]),
        (&json!("user"), &json!(true))
    );
    assert_eq!(
        (&entry("repo-survey")["source"], &entry("broken")["valid"]),
        (&json!("packaged"), &json!(false))
    );
    assert!(
        home.ok(&["recipes", "show", "greet"])
            .contains("actorctl run greet who=<string> [times=2]")
    );

    let checked = home.run(&["recipes", "check"]).exits(1).stdout;
    assert!(
        checked.contains("broken.json:2:17")
            && checked.contains("`colour`")
            && checked.contains("2 recipes checked, 1 invalid"),
        "{checked}"
    );
    home.ok(&["recipes", "check", "greet"]);
}

#[test]
fn a_secret_is_hidden_when_it_comes_from_a_recipe_too() {
    let home = Home::new();
    let recipe = json!({"args": ["password=zebra1"], "defaults": {"api_token": "zebra2"}, "template": "true -p {password} me:{api_token} {cookie=zebra3}"});
    home.write("recipes/it.json", recipe.to_string());
    home.ok(&["run", "it"]);
    assert_eq!(
        home.steps("it", "argv"),
        json!([["true", "-p", "[REDACTED]", "me:[REDACTED]", "[REDACTED]"]])
    );
}
