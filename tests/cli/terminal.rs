use std::fs::File;
use std::io::Read;
use std::process::Stdio;

use nix::pty::{Winsize, openpty};
use serde_json::json;

use crate::support::*;

/// Reads the terminal until each of `words` has been drawn.
fn watch(terminal: &mut File, words: &[&str]) {
    let mut screen = Vec::new();
    while !words.iter().all(|word| String::from_utf8_lossy(&screen).contains(word)) {
        let mut drawn = [0; 4096];
        let count = terminal
            .read(&mut drawn)
            .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&screen)));
        screen.extend(&drawn[..count]);
    }
}

#[test]
fn run_and_wait_draw_the_live_steps_on_a_terminal() {
    let home = Home::new();
    let (first, second) = (home.gate("first"), home.gate("second"));
    let plan = json!([
        {"parallel": true, "template": [{"label": "compile", "template": first.pass()}, {"label": "lint", "template": "false"}]},
        {"label": "package", "template": second.pass()},
        "echo shipped",
    ]);
    let on_terminal = |args: &[&str]| {
        let pty =
            openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
        let mut command = home.command(args);
        let child =
            command.env("TERM", "xterm").stdout(Stdio::piped()).stderr(pty.slave).spawn().unwrap();
        (child, File::from(pty.master))
    };

    let (run, mut run_screen) = on_terminal(&["run", "--as", "release", "-t", &plan.to_string()]);
    watch(
        &mut run_screen,
        &["release [=====   ", "1/4 steps", "s  1.1  compile", "exit 1  1.2  lint"],
    );
    let (wait, mut wait_screen) = on_terminal(&["wait", "release"]);
    first.open();
    watch(&mut wait_screen, &["2/4 steps", "2  package"]);
    second.open();
    watch(&mut run_screen, &["although 1 step failed"]);
    assert_eq!(finish(run).exits(0).stdout, "shipped\n");
    assert!(finish(wait).exits(0).stdout.ends_with("shipped\n"));
}
