//! What is refused or warned of, and in which words.

use super::*;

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
