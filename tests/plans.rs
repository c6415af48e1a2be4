//! Templates and recipes, from files and values to a plan, through the library. Nothing runs here.

use std::fs;
use std::path::Path;

use actorctl::error::{Code, Error, Result};
use actorctl::limits::Limits;
use actorctl::recipe::{self, Catalogue, Entry, Provenance, Resolved, Values};
use actorctl::template::plan::{Body, NodeId, Plan, ROOT};
use proptest::prelude::{any, prop_assert_eq};
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::{Value, json};
use tempfile::TempDir;

struct Home {
    dir: TempDir,
    catalogue: Catalogue,
}

impl Home {
    /// Paths are relative to the user recipe root.
    fn with(files: &[(&str, &str)]) -> Self {
        let dir = TempDir::new().unwrap();
        let catalogue = Catalogue {
            user_root: dir.path().join("recipes"),
            cwd: dir.path().join("cwd"),
            user_home: Some(dir.path().join("me")),
            limits: Limits::default(),
        };
        let home = Self { dir, catalogue };
        files.iter().for_each(|(name, text)| home.write(name, text));
        home
    }

    fn write(&self, name: &str, text: impl AsRef<[u8]>) {
        let path = self.catalogue.user_root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    fn resolve(&self, entry: Entry, values: &str) -> Result<Resolved> {
        self.catalogue.load(entry)?.resolve(&object(values), &injected(), &Values::new())
    }

    /// The plan or the refusal, as text.
    fn outcome(&self, entry: Entry, values: &str) -> String {
        match self.resolve(entry, values) {
            Ok(resolved) => self.relative(&sketch(&resolved.plan, ROOT)),
            Err(error) => self.told(&error),
        }
    }

    fn told(&self, error: &Error) -> String {
        self.relative(&format!("{error} | {}", error.hint.as_deref().unwrap_or("")))
    }

    fn relative(&self, text: &str) -> String {
        let dir = self.dir.path().to_str().unwrap();
        text.replace(&format!("{dir}/recipes/"), "").replace(dir, "")
    }
}

fn object(json: &str) -> Values {
    if json.is_empty() { Values::new() } else { serde_json::from_str(json).unwrap() }
}

fn injected() -> Values {
    object(r#"{"run_id":"r1","state_dir":"/s","communication_file":"/s/c.json"}"#)
}

/// `[a][b]` is a command, `seq(…)` and `par64/1(…)` are lists, and flags follow in `<…>`.
fn sketch(plan: &Plan, id: NodeId) -> String {
    let node = plan.node(id);
    let children: Vec<_> = node.children().iter().map(|&child| sketch(plan, child)).collect();
    let body = match &node.body {
        Body::Skipped => "skip".into(),
        Body::Command(argv) => argv.iter().map(|word| format!("[{}]", word.lossy())).collect(),
        Body::Sequence(_) => format!("seq({})", children.join(" ")),
        Body::Parallel { concurrency, min_successful, .. } => {
            let minimum = min_successful.map(|minimum| format!("/{minimum}")).unwrap_or_default();
            format!("par{concurrency}{minimum}({})", children.join(" "))
        }
    };
    let flags = node.flags.iter().map(|flag| format!("<{flag:?}>").replace('"', ""));
    let recover = node.recover().map(|recover| format!(" else {}", sketch(plan, recover)));
    [body].into_iter().chain(flags).chain(recover).collect()
}

#[track_caller]
fn assert_none(mismatches: impl Iterator<Item = String>) {
    let mismatches: Vec<_> = mismatches.collect();
    assert!(mismatches.is_empty(), "\n{}", mismatches.join("\n\n"));
}

/// Rows of an inline template, its values, and the exact plan.
#[track_caller]
fn assert_plans(home: &Home, rows: &[(&str, &str, &str)]) {
    assert_none(rows.iter().filter_map(|&(template, values, wanted)| {
        let found = home.outcome(Entry::Template(template), values);
        (found != wanted).then(|| format!("{template}\n  wanted {wanted}\n  found  {found}"))
    }));
}

/// `…` in `wanted` stands for any text.
fn refusal_mismatch(home: &Home, entry: Entry, values: &str, wanted: &str) -> Option<String> {
    let Err(error) = home.resolve(entry, values) else {
        return Some(format!("{entry:?} resolved"));
    };
    let found = home.told(&error);
    let rest = wanted.split('…').try_fold(&*found, |rest, part| Some(rest.split_once(part)?.1));
    rest.is_none().then(|| format!("{entry:.200?}\n  wanted {wanted}\n  found  {found}"))
}

#[track_caller]
fn assert_refusals(home: &Home, rows: &[(&str, &str, &str)]) {
    assert_none(rows.iter().filter_map(|&(template, values, wanted)| {
        refusal_mismatch(home, Entry::Template(template), values, wanted)
    }));
}

fn conformance_cases() -> impl Iterator<Item = Value> {
    include_str!("conformance/cases.jsonl").lines().map(|line| serde_json::from_str(line).unwrap())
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

#[test]
fn words_and_placeholders_give_exact_arguments() {
    let rows = [
        (r#"a'b c'"d e"f x\ y z\"#, "", r"[ab cd ef][x y][z\]"),
        ("a '' {e} \"\"{e}", r#"{"e":""}"#, "[a][][]"),
        (
            "a {n} {o} {t}",
            r#"{"n":null,"o":{"z":"é","a":[1]},"t":true}"#,
            r#"[a][{"z":"é","a":[1]}][true]"#,
        ),
        (
            "a {!x?p:q} {!y?p:q:r} {z??} {n??d} {l??d}",
            r#"{"y":1,"n":0,"l":[]}"#,
            "[a][p][q:r][d][[]]",
        ),
        ("a {xs[i]} {xs[i-1]} {xs[0]}", r#"{"xs":["{i}",[2]],"i":"1"}"#, "[a][[2]][{i}][{i}]"),
        (
            "a {0-7/2} {(0-7)%4} '{ n * 2 }' {8-2-1} {__(0-n)}",
            r#"{"n":" 07"}"#,
            "[a][-3][-3][14][5][-07]",
        ),
        ("a {n-m} {m-n} {______(n)}", r#"{"n":5,"m":2,"m-n":"own"}"#, "[a][3][own][0000005]"),
        ("a {n:int} {m:enum(a=b,c)=a=b} {b:bool}", r#"{"n":"007","b":1}"#, "[a][007][a=b][true]"),
        ("a {recipe_dir} {agent}/x {agent=mine}", "", "[a][/cwd][/x][mine]"),
        (
            "a {run_id=x} {current_model??none}",
            r#"{"run_id":"no","current_model":"no"}"#,
            "[a][r1][none]",
        ),
        ("{prog=echo} hi", "", "[echo][hi]"),
        (r#"[ "{f=x}" = y ]"#, "", "[[][x][=][y][]]"),
        (r#""my prog""#, "", "[my prog]"),
    ];
    assert_plans(&Home::with(&[]), &rows);
}

#[test]
fn defaults_and_types_follow_their_precedence() {
    let rows = [
        (
            r#"{"args":["a=top","b=top"],"defaults":{"a":"d"},"template":[{"args":["a=in","b:string"],"template":"x {a} {b=inline}"}]}"#,
            "",
            "seq([x][d][top])",
        ),
        (
            r#"{"args":["f={state_dir}/f"],"defaults":{"n":null,"j":"{\"a\":1}"},"template":"x {f} <{n=y}> {j}"}"#,
            "",
            r#"[x][/s/f][<>][{"a":1}]"#,
        ),
        (
            r#"{"defaults":{"a":"1","b":"2"},"template":[{"defaults":{"a":"{b}","b":"{a}"},"template":"x {a} {b}"}]}"#,
            "",
            "seq([x][2][1])",
        ),
        (
            r#"{"defaults":{"f":"{s}.txt","s":"top"},"template":[{"defaults":{"s":"in"},"template":"x {f}"}]}"#,
            "",
            "seq([x][in.txt])",
        ),
        (
            r#"{"defaults":{"n":"{index}"},"args":["n:int"],"template":[{"repeat":2,"template":"x {n}"}]}"#,
            "",
            "seq(seq([x][0] [x][1]))",
        ),
        (
            r#"{"repeat":2,"defaults":{"row":"{index}"},"template":[{"repeat":2,"template":"{row}{index}"}]}"#,
            "",
            "seq(seq(seq([00] [01])) seq(seq([10] [11])))",
        ),
        (
            r#"{"defaults":{"a":".{b}","b":".{c}","c":".{d}","d":".{e}","e":".{f}"},"template":"{a}"}"#,
            r#"{"f":"{a}"}"#,
            "[.....{a}]",
        ),
        (
            r#"["x {b}",{"when":"go","template":"y {b:bool}"}]"#,
            r#"{"b":"YES","go":1}"#,
            "seq([x][true] [y][true])",
        ),
        (
            r#"["x {b}",{"when":"go","template":"y {b:bool}"}]"#,
            r#"{"b":"YES"}"#,
            "seq([x][YES] skip)",
        ),
        (
            r#"{"repeat":"{xs.length}","template":[{"when":"{xs[index]}","template":"x {xs:array}"}]}"#,
            r#"{"xs":"[0, 1]"}"#,
            "seq(seq(skip) seq([x][[0,1]]))",
        ),
    ];
    assert_plans(&Home::with(&[]), &rows);
}

#[test]
fn flags_reach_the_plan_only_where_they_matter() {
    let rows = [
        (
            r#"{"delay":0,"timeout":"{t=}","retry":1,"repeat":"","output":"stdout","template":"x"}"#,
            "",
            "[x]",
        ),
        (
            r#"{"parallel":"very","concurrency":0,"min_successful":"{gone}","template":"x"}"#,
            "",
            "[x]",
        ),
        (
            r#"{"label":"{gone}","timeout":"{t}000","output":"{t}","accept_output":"review_evidence","failure":"continue","template":"x"}"#,
            r#"{"t":2}"#,
            "[x]<Label({gone})><TimeoutMs(2000)><Failure(Continue)><RequireEvidence><Output(2)>",
        ),
        (r#"{"recover":"r","template":"x"}"#, "", "[x]<Recover(1)> else [r]<Failure(Root)>"),
        (
            r#"{"retry":2,"recover":["r","s"],"template":["x"]}"#,
            "",
            "seq([x])<Attempts(2)><Recover(2)> else seq([r] [s])<Failure(Root)>",
        ),
        (
            r#"{"when":false,"label":"l","delay":5,"retry":0,"failure":"?","args":[1],"template":"{ {x"}"#,
            "",
            "skip<Label(l)><DelayMs(5)>",
        ),
        (
            r#"{"when":"{a-b}","label":"{gone}","delay":"{gone}","template":"{1/0} {?}"}"#,
            "",
            "skip",
        ),
        (
            r#"{"repeat":2,"label":"n{index}","delay":"{index*9}","failure":"branch","template":"x"}"#,
            "",
            "seq([x]<Label(n0)><Failure(Branch)> [x]<Label(n1)><DelayMs(9)><Failure(Branch)>)<Failure(Branch)>",
        ),
        (
            r#"{"repeat":1,"parallel":true,"concurrency":"{c=3}","min_successful":0,"label":"l","template":["x"]}"#,
            "",
            "par3/0(par3/0([x])<Label(l)>)<Label(l)>",
        ),
        (r#"{"repeat":2,"when":"!index","parallel":true,"template":"x"}"#, "", "par64([x] skip)"),
        (
            r#"{"retry":2,"label":"out","defaults":{"a":1,"b":1},"template":{"label":"in","defaults":{"b":2},"template":"{a}{b}"}}"#,
            "",
            "[12]<Label(in)><Attempts(2)>",
        ),
    ];
    assert_plans(&Home::with(&[]), &rows);
}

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
fn a_broken_file_is_refused_at_its_line_and_column() {
    let rows: [(&str, &[u8], &str); _] = [
        ("a.json", b"\xEF\xBB\xBF{\"\xC3\xA9\": 1 2}", "a.json:1:9: invalid JSON: expected `,`"),
        (
            "b.json",
            b"{\r\n \"template\": [\"x\",\r\n  {\"retry\": 0, \"template\": \"y\"}]}",
            "b.json:3:13: `retry` must be a whole number from 1, not 0",
        ),
        (
            "c.json",
            br#"{"template": "x '{\"a\":1}'"}"#,
            r#"c.json:1:18: bad placeholder `{"a":1}`…pass it as a value"#,
        ),
        (
            "d.json",
            br#"{"tempalte": "x"}"#,
            "d.json:1:2: unknown key `tempalte` | did you mean `template`?",
        ),
        (
            "e.json",
            br#"{"imports": {"x": "b/../a.json"}, "template": "y"}"#,
            "e.json:1:19: import `x` from `b/../a.json`: a.json:1:9: invalid JSON",
        ),
        (
            "f.md",
            b"---\r\nfailure: rot\r\n---\r\n```template\r\nx\r\n```",
            "f.md:2:10: `failure` must be one of…did you mean `root`?",
        ),
        ("g.md", b"---\n---\n```json\n[\"a\",\n ]\n```", "g.md:5:2: invalid JSON: trailing comma"),
        (
            "h.md",
            b"---\n---\n```template\nx\n  {gone}\n```",
            "h.md:5:3: missing value `gone` | expected call: actorctl run h gone=<string>",
        ),
        (
            "i.md",
            b"---\ndelay: 1\n---\n```json\n{\"delay\": true, \"template\": \"x\"}\n```",
            "i.md:5:11: `delay` must be",
        ),
        (
            "j.md",
            b"---\nargs:\n  - n:itn\ntemplate: x\n---",
            "j.md:3:5: unknown type in `n:itn` | did you mean `int`?",
        ),
        ("k.md", b"---\n---\n```template\n```", "k.md:3:1: this fence is empty"),
        ("l.json", b"\xFF\xFE{\0}\0", "l.json: the file is UTF-16, not UTF-8"),
        ("m.json", br#"{"template": ["h"]}"#, "recipe `m`: h.md:5:3: missing value `gone`"),
        ("n.json", br#"{"template": "n"}"#, "cycle: n.json -> n.json…quote it"),
    ];
    let home = Home::with(&[]);
    assert_none(rows.into_iter().filter_map(|(name, text, wanted)| {
        home.write(name, text);
        refusal_mismatch(&home, Entry::Recipe(&name[..1]), "", wanted)
    }));
}

#[test]
fn a_refusal_names_the_cause_and_the_next_move() {
    let home = Home::with(&[("greet.json", r#"{"template":"hi there"}"#)]);
    let rows = [
        (
            r#"["{colour} {n:int=3} {dry-run}",{"repeat":"{k}","template":"{index} {to:path}"}]"#,
            r#"{"color":1}"#,
            "missing values `colour`, `dry-run`, `k`, `to`…`color` was given: did you mean `colour`?…-t TEMPLATE colour=<string> dry-run=<string> to=<path> k=<string> [n=3]",
        ),
        ("x {n-1}", "", "<template>:1:3: missing value `n` (in `{n-1}`)"),
        (
            "awk '{print $2}'",
            "",
            "<template>:1:6: bad placeholder `{print $2}`…script='{print $2}'",
        ),
        ("sh -c 'echo ${HOME}'", "", "missing value `HOME`…write `$NAME`"),
        (
            r#"{"defaults":{"m":"x/{current_model}"},"template":"{m}"}"#,
            "",
            "missing value `current_model`…session",
        ),
        (
            "x {m:enum(fast,slow)}",
            r#"{"m":"fsat"}"#,
            "`m` must be one of `fast`, `slow`, not \"fsat\" | did you mean `fast`?",
        ),
        (
            r#"{"args":["unused:int"],"template":"x"}"#,
            r#"{"unused":1.5}"#,
            "`unused` must be an int",
        ),
        (r#"{"args":["n:int"],"template":"x {n=many}"}"#, "", "`n` must be an int"),
        ("x {xs[2]}", r#"{"xs":[1]}"#, "`xs` has no item at index 2: its length is 1"),
        ("x {xs.length}", r#"{"xs":"[1]"}"#, "`xs` must be an array…xs:array"),
        ("x {1%n}", r#"{"n":0}"#, "division by zero"),
        ("x {9223372036854775807+1}", "", "overflows"),
        ("x {-1}", "", "`-` is out of place"),
        ("x {_______(1)}", "", "bad placeholder"),
        ("{e=}", "", "the command is empty"),
        ("x {v}", r#"{"v":"a\u0000"}"#, "word 2 of the command contains a NUL"),
        (
            r#"{"defaults":{"a":".{b}","b":".{c}","c":".{d}","d":".{e}","e":".{f}","f":".{g=}"},"template":"{a}"}"#,
            "",
            "more than 5 levels",
        ),
        (r#"{"recover":"r {gone}","template":"x"}"#, "", "missing value `gone`"),
        (r#"{"output":"gone","template":"x"}"#, "", "missing value `gone`"),
        (r#"{"when":"a b","template":"x"}"#, "", "`when` must be"),
        (
            r#"{"timeout":"{t}","template":"x"}"#,
            r#"{"t":"5s"}"#,
            "`timeout` must be a whole number from 0, not \"5s\" from `{t}`",
        ),
        (r#"[["x"]]"#, "", "<template>:1:2: a list cannot be directly in a list"),
        (
            r#"{"imports":{"hello":"greet"},"template":{"name":"helo"}}"#,
            "",
            "unknown import alias `helo` | did you mean `hello`?",
        ),
        (r#"{"imports":{"a b":"greet"},"template":"x"}"#, "", "1:13: bad alias `a b`"),
        (
            r#"{"imports":{"g":"gret"},"template":"x"}"#,
            "",
            "import `g` from `gret`: unknown recipe…did you mean `greet`?",
        ),
        (
            r#"{"imports":{"g":"greet"},"template":"x {g.defaults.k}"}"#,
            "",
            "1:40: the reference `g.defaults.k` has no value",
        ),
        (r#"{"template": "x""#, "", "invalid JSON"),
        (r#"{template: "x"}"#, "", "1:2: invalid JSON"),
        (r#"[ "a", "b", ]"#, "", "invalid JSON"),
    ];
    assert_refusals(&home, &rows);
    assert_none(
        refusal_mismatch(&home, Entry::Recipe("make test"), "", "unknown recipe…`-t…`--")
            .into_iter(),
    );
}

#[test]
fn a_refusal_shows_no_secret_and_no_long_value() {
    let values = json!({"api_key": "hunter2", "long": "x".repeat(9000)}).to_string();
    for template in [
        "x {api_key:int}",
        "x {api_key[0]}",
        "x {api_key+1}",
        "x {long:bool}",
        r#"x '{"password":"hunter2"}'"#,
        "x {token=hunter2} {gone}",
        r#"{"retry":"{api_key}","template":"x"}"#,
        r#"{"defaults":{"n":"{api_key}"},"template":"x {n:int}"}"#,
    ] {
        let home = Home::with(&[]);
        let told = home.told(&home.resolve(Entry::Template(template), &values).unwrap_err());
        assert!(!told.contains("hunter2") && told.len() < 400, "{told}");
    }
}

#[test]
fn likely_mistakes_are_warnings() {
    let rows: [(&str, &str, &[&str]); _] = [
        (
            r#"{"repeat":2,"when":"{index%2}","template":"a"}"#,
            "",
            &["tested before `repeat` sets `index`"],
        ),
        (
            "a && b",
            "",
            &["<template>:1:3: `&&` is passed as a plain argument, because no shell runs"],
        ),
        (r#"a '|' \; {v} 2>/dev/null"#, r#"{"v":"&&"}"#, &["`2>` is passed"]),
        (
            "a {count=1}",
            r#"{"cuont":2,"other":3,"run_id":4}"#,
            &["`cuont` is not used; did you mean `count`?", "`run_id` is ignored"],
        ),
        (
            r#"{"paralel":true,"owner":"me","template":["a"]}"#,
            "",
            &["1:2: unknown key `paralel`; did you mean `parallel`?"],
        ),
        (
            r#"{"artifacts":{"r":"{gone}"},"template":"a"}"#,
            "",
            &["missing value `gone`; artifact `r` is left out"],
        ),
    ];
    for (template, values, wanted) in rows {
        let found = Home::with(&[]).resolve(Entry::Template(template), values).unwrap().warnings;
        let matched = found.iter().zip(wanted).all(|(warning, part)| warning.contains(part));
        assert!(matched && found.len() == wanted.len(), "{template}: {found:?}");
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
