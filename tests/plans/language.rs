//! Words, placeholders, values and flags.

use super::*;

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
