//! A seeded simulator that drives the real core, engine and store through crashes.
//!
//! `SIMULATOR_SEEDS=0..100000` chooses the seeds. A failure names its seed, which repeats it.

mod crowd;
mod disk;
mod keeper;
mod plans;
mod world;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use actorctl::core::record::{Record, Seq};
use actorctl::core::retention;
use actorctl::core::run::event::{Reason, RunEvent, Status};
use actorctl::core::run::rows;
use actorctl::store::{Snapshot, Store};
use fastrand::Rng;

use crate::crowd::Crowd;
use crate::plans::{Features, TICK_MS};
use crate::world::{Weather, Wish, World, bytes_of};

const DEFAULT_SEEDS: Range<u64> = 0..150;

/// A commit that fails and is durable all the same ends a run and prunes it.
const RARE_SEEDS: [u64; 1] = [76_553];

/// How a run went: its end, its output, and each command with what it read.
type Outcome = (Status, Option<u8>, Reason, [String; 2], BTreeSet<(String, usize, Vec<u8>)>);

/// How often the things that the checks are about have happened.
#[derive(Debug, Default)]
struct Coverage(BTreeMap<&'static str, u64>);

impl Coverage {
    fn count(&mut self, what: &'static str, times: u64) {
        *self.0.entry(what).or_default() += times;
    }
}

#[test]
fn no_disaster_loses_repeats_or_changes_anything() {
    let seeds = std::env::var("SIMULATOR_SEEDS").map_or(DEFAULT_SEEDS, |range| {
        let (start, end) = range.split_once("..").expect("a range such as 0..1000");
        start.parse().unwrap()..end.parse().unwrap()
    });
    let mut coverage = Coverage::default();
    for seed in seeds.clone().chain(RARE_SEEDS) {
        let simulate = std::panic::AssertUnwindSafe(|| simulate(seed, &mut coverage));
        assert!(std::panic::catch_unwind(simulate).is_ok(), "SIMULATOR_SEEDS={seed}..{}", seed + 1);
    }
    println!("seeds {seeds:?}: {coverage:?}");
    if seeds.end - seeds.start >= DEFAULT_SEEDS.end {
        for what in [
            "disasters",
            "compared",
            "reused",
            "recovered",
            "killed",
            "lost",
            "timed out",
            "pruned",
            "sent again",
            "returned",
            "denied",
        ] {
            assert!(coverage.0.get(what) > Some(&0), "no seed has anything {what}");
        }
    }
}

fn simulate(seed: u64, coverage: &mut Coverage) {
    let mut rng = Rng::with_seed(seed);
    let users = rng.usize(1..=3);
    if seed.is_multiple_of(2) {
        // Left alone, runs must go exactly as they would with no disaster.
        let wishes: Vec<_> = (0..users)
            .map(|_| {
                let queues = rng.bool();
                vec![(
                    rng.u64(..3) * TICK_MS,
                    Wish::Spawn(plans::random(&mut rng, Features { queues, halts: !queues })),
                )]
            })
            .collect();
        let weather =
            if seed.is_multiple_of(8) { Weather::CrashAtEveryCommit } else { Weather::Storm };
        let [calm, rough] =
            [Weather::Calm, weather].map(|weather| live_through(seed, weather, &wishes, coverage));
        assert_eq!(calm, rough);
        coverage.count("compared", users as u64);
    } else {
        let wishes: Vec<_> = (0..users).map(|_| meddling(&mut rng)).collect();
        live_through(seed, Weather::Storm, &wishes, coverage);
    }
}

fn meddling(rng: &mut Rng) -> Vec<(u64, Wish)> {
    let mut wishes =
        vec![(0, Wish::Spawn(plans::random(rng, Features { queues: true, halts: true })))];
    let mut time = 0;
    for _ in 0..rng.u8(2..10) {
        time += rng.u64(..8) * TICK_MS;
        let rare = [
            Wish::Kill,
            Wish::Kill,
            Wish::Kill,
            Wish::KillKeeper,
            Wish::KillKeeper,
            Wish::Archive,
            Wish::Prune,
        ];
        wishes.push((time, rare.get(rng.usize(..18)).cloned().unwrap_or(Wish::Retry)));
    }
    wishes
}

/// Checks what must hold in any weather, and returns how each user's run went.
fn live_through(
    seed: u64,
    weather: Weather,
    wishes: &[Vec<(u64, Wish)>],
    coverage: &mut Coverage,
) -> Vec<Option<Outcome>> {
    let mut world = World::new(seed, weather, wishes);
    if seed % 4 == 1 {
        world.crowd = Crowd::random(&mut Rng::with_seed(seed));
    }
    let store = world.run();
    coverage.count("disasters", world.disasters - 1);
    check_views(&store);
    let snapshot = store.read().unwrap();
    assert_eq!(rows::live(&snapshot).unwrap(), [], "every run ends");
    check_nothing_is_lost(&world, &snapshot, coverage);
    check_executions(&world, &snapshot, coverage);
    world.crowd.check(&snapshot, coverage);

    let outcome = |user: &world::User| {
        let ending = rows::get(&snapshot, user.instance).unwrap()?.ended?.1;
        let text = [ending.stdout, ending.stderr]
            .map(|it| String::from_utf8(bytes_of(&snapshot, it)).unwrap());
        let mut seen = BTreeMap::new();
        let executions = user.executions.iter().map(|it| {
            let nth = *seen.entry(&it.command).and_modify(|count| *count += 1).or_insert(0);
            (it.command.clone(), nth, it.stdin.clone())
        });
        Some((ending.status, ending.code, ending.reason, text, executions.collect()))
    };
    world.users.iter().map(outcome).collect()
}

fn check_views(store: &Store) {
    let as_written = store.read().unwrap().verify().unwrap();
    assert_eq!(as_written.divergence, None, "the views follow from the log");
    store.rebuild().unwrap();
    assert_eq!(store.read().unwrap().verify().unwrap(), as_written);
}

fn check_nothing_is_lost(world: &World, snapshot: &Snapshot, coverage: &mut Coverage) {
    for (&seq, heard) in &world.acknowledged {
        if heard
            .of_run()
            .is_some_and(|(instance, _)| retention::is_pruned(snapshot, instance).unwrap())
        {
            assert!(snapshot.record(seq).is_err(), "a pruned event is gone");
            coverage.count("pruned", 1);
        } else {
            assert_eq!(snapshot.record(seq).as_ref(), Ok(heard), "an acknowledged event stays");
        }
    }
}

fn check_executions(world: &World, snapshot: &Snapshot, coverage: &mut Coverage) {
    let mut executed = BTreeMap::new();
    for execution in world.users.iter().flat_map(|user| &user.executions) {
        let earlier = executed.insert((execution.instance, execution.attempt), &execution.stdin);
        assert!(earlier.is_none(), "no attempt starts twice");
    }
    let mut unrecorded: BTreeSet<_> = executed.keys().copied().collect();
    unrecorded.retain(|&(instance, _)| !retention::is_pruned(snapshot, instance).unwrap());
    let check = |record: Record| {
        let Some((instance, event)) = record.of_run() else { return Ok(true) };
        match event {
            RunEvent::StepStarted { attempt, .. } => drop(unrecorded.remove(&(instance, *attempt))),
            RunEvent::StepReused { entry, success, .. } => {
                let read_then = executed[&(instance, success.attempt)];
                assert_eq!(
                    &bytes_of(snapshot, entry.input),
                    read_then,
                    "a reused step would read the same"
                );
                coverage.count("reused", 1);
            }
            RunEvent::Resumed { .. } => coverage.count("recovered", 1),
            RunEvent::Ended(ending) => match ending.reason {
                Reason::Killed => coverage.count("killed", 1),
                Reason::Lost => coverage.count("lost", 1),
                Reason::Timeout => coverage.count("timed out", 1),
                _ => {}
            },
            _ => {}
        }
        if let RunEvent::Ended(ending) = event {
            assert!(
                ending.duration_ms <= record.at.steady_ms,
                "a jump of the clock stretches nothing"
            );
        }
        Ok(true)
    };
    snapshot.walk(None, 0..=Seq::MAX, check).unwrap();
    assert_eq!(unrecorded, BTreeSet::new(), "nothing runs that the log does not know of");
}
