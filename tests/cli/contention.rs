//! Many clients at once, while the daemon is killed again and again.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread;

use serde_json::Value;

use crate::support::{Home, each, eventually, kill_now, text};

const CLIENTS: usize = 16;
const KILLS: usize = 10;

/// Each client works in rounds until the daemon has been killed often enough, which is done each
/// time that they have got somewhat further. Returns how many rounds each has done.
fn under_fire(home: &Home, work: impl Fn(usize, usize) + Sync) -> Vec<usize> {
    let (progress, is_over) = (AtomicUsize::new(0), AtomicBool::new(false));
    let rounds = |client| {
        let mut round = 0;
        while !is_over.load(SeqCst) {
            work(client, round);
            progress.fetch_add(1, SeqCst);
            round += 1;
        }
        round
    };
    thread::scope(|scope| {
        let clients: Vec<_> =
            (0..CLIENTS).map(|client| scope.spawn(move || rounds(client))).collect();
        for _ in 0..KILLS {
            let goal = progress.load(SeqCst) + CLIENTS;
            eventually("they get on", || {
                progress.load(SeqCst) >= goal || clients.iter().any(|it| it.is_finished())
            });
            kill_now(home.daemon_pid());
        }
        is_over.store(true, SeqCst);
        clients.into_iter().map(|client| client.join().unwrap()).collect()
    })
}

#[test]
fn sixteen_senders_and_four_receivers_lose_double_and_reorder_nothing() {
    let home = Home::new();
    home.spawn_sh("queue", "sleep 300");
    let receive = || {
        let mut received = Vec::new();
        loop {
            let message = home.receive(&["run:queue", "--wait", "60s", "--max", "1"])[0].clone();
            if message["type"] == "finish" {
                return received;
            }
            let (sender, round) = text(&message["body"]).split_once('-').unwrap();
            received.push((
                message["seq"].as_u64().unwrap(),
                sender.parse::<usize>().unwrap(),
                round.parse::<usize>().unwrap(),
            ));
        }
    };
    let send = |sender: usize, round: usize| {
        let body = format!("{sender}-{round}");
        let keyed = ["message", "run:queue", "say", &body, "--key", &body];
        if sender.is_multiple_of(2) {
            home.ok(&keyed[..4]);
        } else {
            assert_eq!(home.json(&keyed)["seq"].as_u64().unwrap(), home.json(&keyed)["seq"]);
        }
    };
    let (sent, received) = thread::scope(|scope| {
        let receivers = [(); 4].map(|()| scope.spawn(receive));
        let sent = under_fire(&home, send);
        for _ in &receivers {
            home.ok(&["message", "run:queue", "finish"]);
        }
        (sent, receivers.map(|receiver| receiver.join().unwrap()))
    });

    assert!(received.iter().all(|messages| messages.is_sorted()), "each gets the oldest first");
    let mut all = received.concat();
    all.sort();
    let mut by_sender = BTreeMap::<_, Vec<_>>::new();
    all.into_iter().for_each(|(_, sender, round)| by_sender.entry(sender).or_default().push(round));
    assert_eq!(
        by_sender,
        sent.into_iter().map(|rounds| (0..rounds).collect()).enumerate().collect()
    );
    assert_eq!(home.json(&["inspect", "queue", "mailbox"])["unread"], 0);
    home.ok(&["replay"]);
}

#[test]
fn pipelined_senders_lose_double_and_reorder_nothing() {
    const LINES: usize = 50;
    let home = Home::new();
    let rounds = under_fire(&home, |sender, round| {
        let envelope = format!(r#"{{"to":"session:{sender}","type":"say","body":%g}}"#);
        let (first, last) = (round * LINES, (round + 1) * LINES - 1);
        home.shell(&format!("seq -f '{envelope}' {first} {last} | $A message --stdin")).exits(0);
    });
    for (sender, rounds) in rounds.into_iter().enumerate() {
        let received = home.receive(&[&format!("session:{sender}"), "--max", "100000"]);
        assert_eq!(each(&received, "body"), Value::from_iter(0..rounds * LINES));
    }
}

#[test]
fn no_two_of_sixteen_contenders_ever_hold_one_lease() {
    let home = Home::new();
    let exclusive = "mkdir held && echo $ACTORCTL_LEASE_TOKEN >> tokens && rmdir held";
    let rounds = under_fire(&home, |client, _| {
        home.ok(&[
            "lease",
            "hold",
            "db",
            "--owner",
            &client.to_string(),
            "--",
            "sh",
            "-c",
            exclusive,
        ]);
    });
    let tokens: Vec<u64> = home.read("tokens").lines().map(|line| line.parse().unwrap()).collect();
    assert!(tokens.is_sorted(), "{tokens:?}");
    assert_eq!(BTreeSet::from_iter(tokens).len(), rounds.iter().sum::<usize>());
    home.ok(&["replay"]);
}
