//! Recipes as files: imports, Markdown, artifacts and the catalogue.

use super::*;

#[test]
fn imports_bind_values_types_and_references() {
    let home = Home::with(&[
        ("greet.json", r#"{"defaults":{"who":"all","deep":{"k":[7]}},"template":"hi {who}"}"#),
        ("valued.json", r#"{"values":{"who":"own"},"template":"greet"}"#),
        ("typed.json", r#"{"args":["b:string"],"template":"typed {b}"}"#),
        ("lib/outer.json", r#"{"template":["greet","near","{repo}/greet.json","./greet"]}"#),
        ("lib/greet.json", r#"{"template":"hidden by the user root"}"#),
        ("lib/near.md", "---\ntemplate: near {recipe_dir}\n---\n"),
        ("../me/mine.json", r#"{"template":"from home"}"#),
        ("../cwd/here.json", r#"{"template":"from cwd"}"#),
    ]);
    let rows = [
        (
            r#"{"imports":{"v":{"from":"valued","defaults":{"who":"bound"}}},"template":{"name":"v"}}"#,
            "",
            "[hi][own]",
        ),
        (
            r#"{"imports":{"g":"greet"},"defaults":{"who":"top"},"template":[{"name":"g"},{"name":"g","values":{"who":"{who}"}}]}"#,
            "",
            "seq([hi][all] [hi][top])",
        ),
        (
            r#"{"imports":{"g":"greet"},"template":[{"name":"g","values":{"who":"{who}"}}]}"#,
            "",
            "seq([hi][all])",
        ),
        (
            r#"{"defaults":{"who":"m","lead":"{who}"},"template":[{"values":{"who":"{lead}"},"template":"greet"}]}"#,
            "",
            "seq([hi][m])",
        ),
        (r#"{"values":{"who":"top"},"template":["valued"]}"#, "", "seq([hi][top])"),
        (
            r#"{"args":["b:bool","who:bool"],"template":["greet","typed"]}"#,
            r#"{"b":"no","who":"no"}"#,
            "seq([hi][false] [typed][no])",
        ),
        (
            r#"["typed",{"template":"x {b:bool}"},"'greet'"]"#,
            r#"{"b":"1"}"#,
            "seq([typed][1] [x][true] [greet])",
        ),
        ("{agent}/recipes/lib/outer.json", "", "seq([hi][all] [near][lib] [hi][all] [./greet])"),
        (r#"["~/mine.json","./here.json","here"]"#, "", "seq([from][home] [from][cwd] [here])"),
        (
            r#"{"retry":2,"recover":"greet","template":"x"}"#,
            "",
            "[x]<Attempts(2)><Recover(1)> else [hi][all]<Failure(Root)>",
        ),
        (
            r#"{"imports":{"a.b":"greet"},"repeat":"{a.b.values.n=1}","defaults":{"xs":"{a.b.defaults.deep.k}"},"template":"{a.b.file} {xs[0]} {a.b.values.who= 'x y' } {a.b.defaults.no=a.b.name} {a.b.name? 'p:q' : r}"}"#,
            "",
            "seq([greet.json][7][x][y][greet][p:q])",
        ),
        (
            r#"{"imports":{"a":{"from":"greet","values":{"who":"{b.name}"}},"b":"typed"},"template":[{"name":"a"},"x {a.values.who}"]}"#,
            "",
            "seq([hi][typed] [x][typed])",
        ),
    ];
    assert_plans(&home, &rows);
    assert_eq!(home.outcome(Entry::Recipe("here.json"), ""), "[from][cwd]");
}

#[test]
fn markdown_reads_frontmatter_and_the_first_marked_fence() {
    let rows = [
        (
            "\u{FEFF}---\n# c: d\nprose here\nargs: m:enum(a,b)=b, n=1\n---\n```sh\nno\n```\n```Command\nx {m} {n}\n```\n```json\nno\n```",
            "[x][b][1]",
        ),
        (
            "---\ndefaults:\n a: 'p\\n'\n b: 007\n c: null\n d: [1, 2]\n e:\n       f: -.5\n g: {x\ntemplate: x {a} {b} {c} {d} {e} {g}\n---",
            r#"[x][p\n][7][[1,2]][{"f":-0.5}][{x]"#,
        ),
        (
            "---\nretry: 2\ndefaults:\n  a: 1\n---\n```recipe\n{\"defaults\":{\"b\":2},\"template\":\"{a=0}{b}\"}\n```",
            "[02]<Attempts(2)>",
        ),
        (
            "---\nimports:\n  o:\n    from: other\n    values:\n      w: set\n---\n```template\n{\"name\":\"o\"}\n```",
            "[o][set]",
        ),
        (
            "---\ntemplate:\n  - a 1\n  - {\"label\":\"l\",\"template\":\"b\"}\n---\n````text\n```json\n```\n````",
            "seq([a][1] [b]<Label(l)>)",
        ),
        ("---\r\ntemplate: replaced\r\n---\r\n```template\r\nx 'a\r\nb'\r\n```\r\n", "[x][a\nb]"),
    ];
    for (text, wanted) in rows {
        let home = Home::with(&[("main.md", text), ("other.json", r#"{"template":"o {w}"}"#)]);
        assert_eq!(home.outcome(Entry::Recipe("main"), ""), wanted, "{text}");
    }
}

#[test]
fn artifacts_are_absolute_inherited_and_overridable() {
    let home = Home::with(&[
        (
            "made.json",
            r#"{"async":true,"mailbox":{"accepts":["a"]},"defaults":{"out":"./o.md"},"artifacts":{"a":"{out}","b":{"path":"~/b","kind":"log","required":true},"c":"c"},"template":"x y"}"#,
        ),
        ("relay.json", r#"{"template":"made"}"#),
        ("wrap.json", r#"{"imports":{"m":"made"},"template":{"name":"m"}}"#),
    ]);
    for (name, is_async) in [("made", true), ("relay", true), ("wrap", false)] {
        let recipe = home.catalogue.load(Entry::Recipe(name)).unwrap();
        let resolve = |extra| recipe.resolve(&Values::new(), &injected(), &object(extra));
        let resolved = resolve(r#"{"c":"{state_dir}/c"}"#).unwrap();
        let paths: Vec<_> = resolved.artifacts.iter().map(|it| home.relative(&it.path)).collect();
        assert_eq!(paths, ["/cwd/o.md", "/me/b", "/s/c"]);
        assert!(resolved.artifacts[1].required && resolved.artifacts[1].kind.is_some());
        assert!(resolved.sees_state_dir && !resolve("").unwrap().sees_state_dir);
        assert_eq!(resolve(r#"{"c":"{gone}"}"#).unwrap_err().code, Code::MissingValue);
        assert_eq!(recipe.is_async(), is_async);
        assert!(home.catalogue.show(name).unwrap().mailbox.is_some());
    }
}

#[test]
fn a_recorded_load_needs_no_file_and_ignores_new_ones() {
    let home = Home::with(&[
        (
            "main.json",
            r#"{"imports":{"p":"lib/part.md"},"template":[{"name":"p"},{"name":"p"},"sort","cargo-checks"]}"#,
        ),
        ("lib/part.md", "---\ntemplate: cat {recipe_dir}\n---"),
    ]);
    let entry = Entry::Recipe("main");
    let resolve =
        |recipe: &recipe::Recipe| recipe.resolve(&Values::new(), &injected(), &Values::new());
    let first = home.catalogue.load(entry).unwrap();
    assert_eq!((first.id.as_deref(), first.sources.len()), (Some("main"), 3));
    fs::remove_dir_all(&home.catalogue.user_root).unwrap();
    home.write("sort.json", r#"{"template":"new one"}"#);
    let again = home.catalogue.load_recorded(entry, &first.sources).unwrap();
    assert_eq!(
        (resolve(&again).unwrap(), &again.sources),
        (resolve(&first).unwrap(), &first.sources)
    );
}

#[test]
fn list_show_and_check_describe_each_file_by_itself() {
    let home = Home::with(&[
        (
            "deploy.json",
            r#"{"description":"Ships","owner":1,"args":["count:int=3","target:path"],"repeat":"{count}","template":"x {target} {index-1} {run_id} {loud?-v:}"}"#,
        ),
        ("deploy.md", "shadowed and broken"),
        ("cargo-checks.json", r#"{"disabled":true}"#),
        ("later.json", r#"{"template":[{"when":"go","template":"x {a b} {n+}"}]}"#),
        ("mistyped.json", r#"{"defaults":{"n":"lots"},"template":["x {n}","y {n:int}"]}"#),
        ("quorum.json", r#"{"parallel":true,"min_successful":2,"template":["x"]}"#),
        ("notes.txt", ""),
    ]);
    let listed = home.catalogue.list().unwrap();
    let user = listed.iter().filter(|it| it.source == Provenance::User);
    let rows: Vec<_> =
        user.map(|it| (&*it.name, it.valid, it.disabled, it.shadows.len())).collect();
    let invalid = |name| (name, false, false, 0);
    let wanted = [
        ("cargo-checks", true, true, 1),
        ("deploy", true, false, 1),
        invalid("later"),
        invalid("mistyped"),
        invalid("quorum"),
    ];
    assert_eq!(rows, wanted);

    let shown = home.catalogue.show("deploy").unwrap();
    assert_eq!(shown.usage, "actorctl run deploy target=<path> [count=3] [loud=<string>]");
    let args: Vec<_> = shown.args.iter().map(|it| (&*it.name, &*it.r#type, it.required)).collect();
    assert_eq!(
        args,
        [("count", "int", false), ("target", "path", true), ("loud", "string", false)]
    );
    assert_eq!(shown.description.as_deref(), Some("Ships"));

    let all = home.catalogue.check(&[]).unwrap();
    assert_eq!((all.len(), &all), (6, &home.catalogue.check(&["../recipes".into()]).unwrap()));
    let some = home.catalogue.check(&["deploy", "mistyped", "nowhere"].map(String::from)).unwrap();
    assert_eq!(home.relative(&some[0].warnings.concat()), "deploy.json:1:24: unknown key `owner`");
    assert!(
        home.told(some[1].error.as_ref().unwrap())
            .starts_with("mistyped.json:1:18: `n` must be an int")
    );
    assert_eq!(some[2].error.as_ref().unwrap().code, Code::UnknownRecipe);
}

#[test]
fn every_packaged_recipe_passes_the_checker_without_warnings() {
    let catalogue = &Home::with(&[]).catalogue;
    let names: Vec<_> = catalogue.list().unwrap().into_iter().map(|it| it.name).collect();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("recipes");
    assert_eq!(names.len(), fs::read_dir(folder).unwrap().count());
    for checked in catalogue.check(&names).unwrap() {
        assert!(checked.valid && checked.warnings.is_empty(), "{checked:?}");
    }
}
