use serde_json::Value;

use crate::support::Home;

const THREADS: usize = 4;

fn mismatch(case: &Value) -> Option<String> {
    let home = Home::new();
    for (name, text) in case["files"].as_object().unwrap() {
        home.write(&format!("recipes/{name}"), text.as_str().unwrap());
    }
    let ran = home.run(&[
        "run",
        case["recipe"].as_str().unwrap(),
        "--values",
        &case["values"].to_string(),
    ]);
    let expect = &case["expect"];
    let stdout = expect["stdout"].as_str();
    let mut mentions = expect["error_mentions"].as_array().into_iter().flatten();
    let mut files = expect["cwd_files"].as_object().into_iter().flatten();
    let holds = expect["ok"] == (ran.code == 0)
        && stdout.is_none_or(|stdout| stdout.trim_matches('\n') == ran.stdout.trim_matches('\n'))
        && mentions.all(|word| ran.stderr.contains(word.as_str().unwrap()))
        && files.all(|(name, text)| {
            std::fs::read_to_string(home.cwd.join(name)).ok().as_deref() == text.as_str()
        })
        && home.json(&["replay"])["ok"] == true;
    (!holds).then(|| {
        format!(
            "{}: exit {}, stdout {:.300}, stderr {:.300}",
            case["id"], ran.code, ran.stdout, ran.stderr
        )
    })
}

#[test]
fn every_conformance_case_passes_and_replays() {
    let cases: Vec<Value> = include_str!("../conformance/cases.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    assert!(cases.len() > 200);
    let failures: Vec<_> = std::thread::scope(|scope| {
        let shares = cases.chunks(cases.len().div_ceil(THREADS));
        let threads: Vec<_> = shares
            .map(|share| scope.spawn(|| share.iter().filter_map(mismatch).collect::<Vec<_>>()))
            .collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    assert!(failures.is_empty(), "{failures:#?}");
}
