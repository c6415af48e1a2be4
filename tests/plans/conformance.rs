//! The conformance cases, and the schema of recipes.

use super::*;

fn conformance_cases() -> impl Iterator<Item = Value> {
    include_str!("../conformance/cases.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
}

/// Whether a case that is not `ok` gets as far as running.
fn fails_when_run(case: &Value) -> bool {
    const REFUSED: [&str; 3] =
        ["retry-zero-invalid", "timing-timeout-not-number", "timing-delay-negative"];
    let running = ["words", "failure", "retry", "timing", "output"];
    running.iter().any(|topic| case["topic"] == *topic)
        && !REFUSED.iter().any(|id| case["id"] == *id)
}

fn conformance_mismatch(case: &Value) -> Option<String> {
    let files = case["files"].as_object().unwrap().iter();
    let files: Vec<_> = files.map(|(name, text)| (name.as_str(), text.as_str().unwrap())).collect();
    let home = Home::with(&files);
    let expect = &case["expect"];
    let entry = Entry::Recipe(case["recipe"].as_str().unwrap());
    match (
        home.resolve(entry, &case["values"].to_string()),
        expect["ok"] == true || fails_when_run(case),
    ) {
        (Ok(Resolved { plan, .. }), true) => {
            let printed = sketch(&plan, ROOT).strip_prefix("[printf][[%s]]")?.to_owned();
            (expect["stdout"] != printed).then_some(printed)
        }
        (Err(error), false) => {
            let mut words = expect["error_mentions"].as_array().into_iter().flatten();
            let named = words.all(|word| error.message.contains(word.as_str().unwrap()));
            (!named || !error.message.contains("main")).then_some(error.message)
        }
        (Ok(_), false) => Some("resolved".into()),
        (Err(error), true) => Some(error.message),
    }
}

#[test]
fn every_conformance_case_resolves_or_is_refused() {
    assert_none(conformance_cases().filter_map(|case| {
        conformance_mismatch(&case).map(|why| format!("{}: {why}", case["id"]))
    }));
}

#[test]
fn the_schema_accepts_valid_recipes_and_rejects_malformed_ones() {
    let schema = jsonschema::validator_for(recipe::schema().as_value()).unwrap();
    assert_none(conformance_cases().filter(|case| case["expect"]["ok"] == true).filter_map(
        |case| {
            let files = case["files"].as_object().unwrap().iter();
            let mut recipes = files.filter(|(name, _)| name.ends_with(".json")).map(|(_, text)| {
                serde_json::from_str(text.as_str().unwrap().trim_start_matches('\u{FEFF}')).unwrap()
            });
            recipes.find(|recipe| !schema.is_valid(recipe)).map(|recipe| recipe.to_string())
        },
    ));
    for malformed in [
        json!({}),
        json!({"template": [["a"]]}),
        json!({"template": [{"template": {"template": "a"}}]}),
        json!({"template": "a", "retry": 0}),
        json!({"template": [{"template": "a", "failure": "all"}]}),
        json!({"template": "a", "imports": {"x": {}}}),
        json!({"template": "a", "artifacts": {"x": {"kind": "log"}}}),
    ] {
        assert!(!schema.is_valid(&malformed), "{malformed}");
    }
}
