//! The largest inputs, and random ones.

use super::*;

#[test]
fn whatever_could_grow_without_end_is_refused() {
    let home = Home::with(&[("d0.json", r#"{"when":false,"template":"x"}"#)]);
    for level in 1..30 {
        home.write(
            &format!("d{level}.json"),
            json!({"template": vec![format!("d{}", level - 1); 2]}).to_string(),
        );
    }
    home.write("big.json", " ".repeat((1 << 20) + 1));
    nix::unistd::mkfifo(&home.catalogue.user_root.join("pipe.json"), nix::sys::stat::Mode::S_IRWXU)
        .unwrap();
    let fan = |name: &str| format!("{{{name}}}").repeat(200);
    let expanding = json!({"defaults": {"a": fan("b"), "b": fan("c"), "c": fan("d"), "d": ""}, "template": "x {a}"});
    let wide = json!({"parallel": true, "template": vec!["x y"; 100_001]});
    let megabyte = json!({"v": "x".repeat(1 << 20)}).to_string();
    let rows = [
        (
            r#"{"repeat":"{n}","template":[{"repeat":"{n}","template":"x {index}"}]}"#,
            r#"{"n":100000}"#,
            "more than 1000000 commands",
        ),
        (
            r#"{"repeat":9999,"template":[{"repeat":9999,"template":[{"when":false,"template":"x"}]}]}"#,
            "",
            "more than 3000000 nodes",
        ),
        ("d29", "", "more than 3000000 nodes"),
        (r#"{"repeat":100001,"template":"x"}"#, "", "`repeat` can be at most 100000"),
        (&wide.to_string(), "", "100000 branches, not 100001"),
        (r#"{"repeat":257,"template":"x {v}"}"#, &megabyte, "more than 256 MiB"),
        (&expanding.to_string(), "", "expands into more than"),
        (&"[".repeat(9999), "", "recursion limit"),
        ("big", "", "big.json: a recipe can have at most 1048576 bytes"),
        ("pipe", "", "pipe.json: a recipe must be a regular file"),
    ];
    assert_refusals(&home, &rows);
}

#[test]
fn the_deepest_recipes_fit_a_small_stack() {
    let wrap =
        |inner: Value, _| json!({"defaults": {"v": "{v}"}, "repeat": 1, "template": [inner]});
    let nest = |levels, inner: &str| (0..levels).fold(json!(inner), wrap).to_string();
    let mut home = Home::with(&[("n0.json", &nest(31, "x {v:int=1}"))]);
    for file in 1..6 {
        home.write(&format!("n{file}.json"), nest(31, &format!("n{}", file - 1)));
    }
    for file in 0..130 {
        home.write(
            &format!("c{file}.json"),
            json!({"template": format!("c{}", file + 1)}).to_string(),
        );
    }
    home.catalogue.limits.import_depth = 1000;
    let blocks: String = (0..999).map(|depth| format!("{}k:\n", " ".repeat(depth))).collect();
    home.write("blocks.md", format!("---\n{blocks}---"));
    let sum = format!("{{{}1{}}}", "(1+".repeat(50_000), ")".repeat(50_000));
    let check = move || {
        assert!(home.outcome(Entry::Recipe("n3"), "").contains("[x][1]"));
        assert!(home.catalogue.show("n3").is_ok());
        assert_plans(&home, &[(&sum, "", "[50001]")]);
        let too_deep = "nested more than 128 deep";
        assert_refusals(
            &home,
            &[
                ("n5", "", too_deep),
                ("c0", "", too_deep),
                (r#"["n0","n1","n2","n3","n4"]"#, "", too_deep),
                ("blocks", "", "nested more than 32"),
            ],
        );
    };
    std::thread::Builder::new().stack_size(2 << 20).spawn(check).unwrap().join().unwrap();
}

#[test]
fn a_large_fan_out_parses_its_array_once() {
    let items: Vec<_> = (0..100_000).collect();
    let values = json!({"xs": json!(items).to_string()}).to_string();
    let template = r#"{"args":["xs:array"],"parallel":true,"repeat":"{xs.length}","template":"x {xs[index]}"}"#;
    let plan = Home::with(&[]).resolve(Entry::Template(template), &values).unwrap().plan;
    assert_eq!((plan.nodes.len(), sketch(&plan, 100_000)), (100_001, "[x][99999]".into()));
}

fn seeded() -> TestRunner {
    TestRunner::new(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

#[test]
fn any_call_value_arrives_as_one_unchanged_argument() {
    let recipe = Home::with(&[]).catalogue.load(Entry::Template("x '{v}' z")).unwrap();
    let check = |value: String| {
        let values = Values::from_iter([("v".into(), value.clone().into())]);
        let plan = recipe.resolve(&values, &injected(), &Values::new()).unwrap().plan;
        prop_assert_eq!(plan, Plan::command(vec!["x".into(), value.into(), "z".into()]));
        Ok(())
    };
    seeded().run(&any::<String>(), check).unwrap();
}

#[test]
fn any_text_resolves_or_is_refused_with_its_place() {
    let home = Home::with(&[]);
    let check = |text: String| {
        home.write("any.md", format!("---\n{text}\n---\n```template\n{text}\n```"));
        for (entry, place) in
            [(Entry::Template(&text), "<template>:"), (Entry::Recipe("any"), "any.md:")]
        {
            let error = home.resolve(entry, r#"{"a":[1]}"#).err();
            prop_assert_eq!(error.filter(|error| !error.message.contains(place)), None);
        }
        Ok(())
    };
    seeded()
        .run(&r#"(\{[a_é1()\[\]:=?!.+/-]{1,6}\}|[ '"\\{}\[\]é\n-]|args: |a:){0,9}"#, check)
        .unwrap();
}
