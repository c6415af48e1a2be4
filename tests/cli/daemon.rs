use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::json;

use crate::support::*;

#[test]
fn b11_twenty_first_clients_share_one_daemon() {
    let home = Home::new();
    let clients: Vec<_> =
        (0..20).map(|n| home.background(&["run", "--", "echo", &n.to_string()])).collect();
    for (n, client) in clients.into_iter().enumerate() {
        assert_eq!(finish(client).exits(0).stdout, format!("{n}\n"));
    }
    assert_eq!(home.pids_of("__daemon").len(), 1);
    assert_eq!(home.pids_of("__warden").len(), 1);
    assert_eq!(home.json(&["ls"])["totals"]["done"], 20);
}

#[test]
fn b12_a_second_daemon_on_the_same_log_refuses_and_changes_nothing() {
    let (first, second) = (Home::new(), Home::new());
    first.ok(&["run", "--", "true"]);
    let (daemon, history) = (first.daemon_pid(), first.json(&["replay"]));
    fs::create_dir(&second.path).unwrap();
    symlink(first.path.join("log.redb"), second.path.join("log.redb")).unwrap();

    second.run(&["run", "--", "touch", "ran"]).exits(1).complains(&["in use by another daemon"]);

    assert!(!second.cwd.join("ran").exists());
    assert_eq!((first.daemon_pid(), first.json(&["replay"])), (daemon, history));
}

#[test]
fn b14_a_home_too_deep_for_a_socket_address_works() {
    let home = Home::named(&"deep".repeat(40));
    let gate = home.gate("gate");
    home.spawn_sh("job", &format!("{}; $ACTORCTL_BIN inspect job", gate.pass()));
    home.ok(&["daemon", "stop", "--restart"]);
    gate.open();
    assert!(home.ok(&["wait", "job"]).contains("job running"));
}

#[test]
fn b15_the_first_command_returns_and_passes_on_none_of_its_descriptors() {
    let home = Home::new();
    let script = r#"
        exec 9>lock; flock 9
        x=$($A spawn --as job -- sh -c 'ls /proc/$$/fd; echo listed; exec sleep 300' 2>&1)
        exec 9>&-; flock --nonblock lock echo free
    "#;
    assert_eq!(home.shell(script).exits(0).stdout, "free\n");
    home.await_output("job", "listed");
    assert_eq!(home.ok(&["logs", "job"]), "0\n1\n2\nlisted\n");
}

#[test]
fn status_and_stop_start_nothing() {
    let home = Home::new();
    let status = home.json(&["daemon", "status"]);
    assert_eq!((&status["running"], &status["pid"]), (&json!(false), &json!(null)));
    home.ok(&["daemon", "stop"]);
    assert!(!home.path.exists());

    let started = home.json(&["daemon", "start"]);
    assert_eq!(home.json(&["daemon", "status"]), started);
    assert_eq!(started["version"], env!("CARGO_PKG_VERSION"));
    home.ok(&["daemon", "stop"]);
    assert!(!is_alive(pid(&started["pid"])) && !is_alive(pid(&started["warden_pid"])));
    assert!(!home.path.join("daemon.sock").exists());
}

#[test]
fn stop_refuses_while_runs_are_live_unless_told_to_kill_them() {
    let home = Home::new();
    let mut waiter =
        home.background(&["run", "--as", "job", "--", "sh", "-c", "echo up; exec sleep 300"]);
    assert_eq!(next_line(&mut waiter), "up\n");
    home.run(&["daemon", "stop"]).exits(1).complains(&["1 live run", "--kill", "--restart"]);
    assert_eq!(
        home.refusal(&["--session", "other", "daemon", "stop", "--kill"]),
        "session_mismatch"
    );

    home.ok(&["daemon", "stop", "--kill"]);
    finish(waiter).exits(143);
    assert_eq!(home.json(&["daemon", "status"])["running"], false);
    assert_eq!(home.json(&["inspect", "job"])["status"], "killed");
}

#[test]
fn a_follower_does_not_undo_a_stop() {
    let home = Home::new();
    home.ok(&["run", "--", "true"]);
    let mut follower = home.background(&["events", "-f"]);
    next_line(&mut follower);
    home.ok(&["daemon", "stop"]);
    finish(follower).exits(1).complains(&["the daemon was stopped"]);
    assert_eq!(home.json(&["daemon", "status"])["running"], false);
}

#[test]
fn the_warden_is_detached_from_its_first_caller() {
    let home = Home::new();
    let started = Ran::from(
        home.command(&["--json", "daemon", "start"]).env("PRIVATE", "x").output().unwrap(),
    );
    for role in ["pid", "warden_pid"] {
        let process = format!("/proc/{}", started.json()[role]);
        assert_eq!(fs::read_link(format!("{process}/cwd")).unwrap().to_str(), Some("/"));
        let environment = fs::read_to_string(format!("{process}/environ")).unwrap();
        assert_eq!(environment, format!("ACTORCTL_HOME={}\0", home.path.display()));
    }
    let warden = nix::unistd::Pid::from_raw(pid(&started.json()["warden_pid"]));
    assert_eq!(nix::unistd::getsid(Some(warden)), Ok(warden));
}

#[test]
fn deleting_the_home_ends_the_daemon_and_its_runs() {
    let home = Home::new();
    home.spawn_sh("job", "setsid sleep 300 & echo up; sleep 300");
    home.await_output("job", "up");
    eventually("the home is deleted", || fs::remove_dir_all(&home.path).is_ok());
    eventually("every process is gone", || home.processes().is_empty());
    assert!(!home.path.exists());
}

#[test]
fn a_deleted_socket_is_made_again() {
    let home = Home::new();
    let gate = home.gate("gate");
    home.spawn_sh("job", &format!("{}; exit 7", gate.pass()));
    fs::remove_file(home.path.join("daemon.sock")).unwrap();
    gate.open();
    home.run(&["wait", "job"]).exits(7);
}

#[test]
fn an_idle_daemon_and_its_keepers_do_not_wake() {
    let home = Home::new();
    home.spawn_sh("job", "echo up; exec sleep 300");
    home.await_output("job", "up");
    // A thread that sleeps with no timeout shows as such in the arguments of its system call.
    let has_no_timer = |thread: fs::DirEntry| {
        let call = fs::read_to_string(thread.path().join("syscall")).unwrap_or_default();
        let words: Vec<_> = call.split(' ').collect();
        match words[0].parse() {
            Ok(nix::libc::SYS_futex) => words[4] == "0x0",
            Ok(nix::libc::SYS_read | nix::libc::SYS_wait4) => true,
            Ok(_) => words[4].ends_with("ffffffff"),
            Err(_) => false,
        }
    };
    for pid in home.pids_of("actorctl __") {
        let threads = || fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        eventually("no thread has a timer", || threads().all(has_no_timer));
    }
}

#[test]
fn a_home_that_others_share_is_refused_and_left_alone() {
    let home = Home::new();
    fs::create_dir(&home.path).unwrap();
    fs::set_permissions(&home.path, fs::Permissions::from_mode(0o1777)).unwrap();
    home.run(&["ls"]).exits(1).complains(&["other users share it"]);
    assert_eq!(home.path.metadata().unwrap().permissions().mode() & 0o7777, 0o1777);
}

#[test]
fn a_spare_keeper_that_has_died_is_passed_over() {
    let home = Home::new();
    home.ok(&["run", "--", "true"]);
    eventually("both keepers are spare", || {
        let keepers = home.pids_of("__keeper");
        let is_idle = |pid: &i32| {
            fs::read_link(format!("/proc/{pid}/cwd")).is_ok_and(|cwd| cwd.as_os_str() == "/")
        };
        keepers.len() == 2 && keepers.iter().all(is_idle)
    });
    for keeper in home.pids_of("__keeper") {
        kill_now(keeper);
    }
    assert_eq!(home.ok(&["run", "--", "echo", "fine"]), "fine\n");
}

#[test]
fn the_diagnostics_are_capped_and_hold_no_values() {
    let home = Home::new();
    home.write("daemon.log", vec![b'x'; 2 << 20]);
    let mut run = home.command(&["run", "-t", "echo {word}", "word=marmalade"]);
    Ran::from(run.env("ACTORCTL_LOG", "debug").output().unwrap()).exits(0);
    let log = fs::read_to_string(home.path.join("daemon.log")).unwrap();
    assert!(
        log.contains("spawn") && !log.contains("marmalade") && log.len() < 10_000,
        "{log:.2000}"
    );
}

#[test]
fn stop_does_not_overlook_the_runs_of_a_daemon_that_crashed() {
    let home = Home::new();
    home.spawn_sh("job", "echo up; exec sleep 300");
    home.await_output("job", "up");
    home.take_daemon_down();
    assert_eq!(home.refusal(&["daemon", "stop"]), "runs_live");
    home.take_daemon_down();
    home.ok(&["daemon", "stop", "--kill"]);
    assert_eq!(home.jobs(), [""; 0]);
}

#[test]
fn a_stop_holds_although_the_warden_has_died() {
    let home = Home::new();
    home.ok(&["run", "--", "true"]);
    let mut follower = home.background(&["events", "-f"]);
    next_line(&mut follower);
    kill_now(pid(&home.json(&["daemon", "status"])["warden_pid"]));
    home.ok(&["daemon", "stop"]);
    finish(follower).exits(1).complains(&["the daemon was stopped"]);
}
