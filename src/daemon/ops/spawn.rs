//! From a request to a run: all that can be refused is found out before anything starts.

use std::fs::{self, File};
use std::io::{self, Read};
use std::sync::Arc;

use serde_json::{Map, Value, json};
use ulid::Ulid;

use super::{Call, LONGEST_NAME, Serve, check_name, is_name_char};
use crate::api::recipes::Whereabouts;
use crate::api::run::{Spawn, Spawned, What};
use crate::bytes::Bytes;
use crate::config::Config;
use crate::core::Answer;
use crate::core::record::Instance;
use crate::core::run::event::{Launch, Origin, ProcessId, RecipeFiles, RequestKey, Setting};
use crate::core::run::output::{Capture, Channel};
use crate::core::run::{Action, Naming, earlier_spawn, rows};
use crate::daemon::blocking;
use crate::daemon::keepers::Keeper;
use crate::daemon::link::{self, Link};
use crate::error::{Code, Context, Error, Result};
use crate::home::var;
use crate::keeper::protocol::{Assignment, Order};
use crate::recipe::{Entry, Recipe, Resolved};
use crate::spool::{SMALLEST_LIMIT, Sink, Spool};
use crate::template::plan::Plan;

const LONGEST_KEY: usize = 256;
const SUFFIX_CHARS: usize = 6;

/// A spawn that has passed its checks, and lacks only an id and a keeper.
struct Draft {
    call: Call,
    request: Spawn,
    instance: Instance,
    output_limit: u64,
    stdin: Option<Capture>,
    key: Option<RequestKey>,
    values: String,
    origin: Origin,
    /// `None` for a plain command.
    recipe: Option<Recipe>,
}

enum Prepared {
    New(Box<Draft>),
    /// The same request has been made before.
    Earlier(Instance),
}

impl Serve for Spawn {
    async fn serve(self, call: Call) -> Result<Spawned> {
        let instance = self.instance.unwrap_or_else(|| Instance(Ulid::generate()));
        let (daemon, has_stdin) = (call.daemon.clone(), self.stdin.is_some());
        let spawning = async move {
            let started = start(call.clone(), self, instance).await;
            // After a failed commit the run may exist all the same, and need its stdin.
            let is_unused = started
                .as_ref()
                .map_or_else(|error| error.code != Code::Storage, |(run, _)| *run != instance);
            if has_stdin
                && is_unused
                && matches!(
                    call.daemon.store.read().and_then(|store| rows::get(&store, instance)),
                    Ok(None)
                )
            {
                let _ = fs::remove_dir_all(call.daemon.home.state_dir(instance));
            }
            started
        };
        let (instance, warnings) = tokio::spawn(spawning).await.context("spawn")??;
        let run = daemon.follow_instance(instance).await?.now();
        Ok(Spawned {
            lone_command: run.header.is_lone_command,
            status: daemon.status(run).await?,
            warnings,
        })
    }
}

/// The run, and the warnings about it.
async fn start(call: Call, request: Spawn, instance: Instance) -> Result<(Instance, Vec<String>)> {
    let reads_files = request.stdin.is_some() || !matches!(request.what, What::Command(_));
    let draft =
        match off_thread_if(reads_files, move || Draft::prepare(call, request, instance)).await? {
            Prepared::New(draft) => Arc::<Draft>::from(draft),
            Prepared::Earlier(run) => return Ok((run, Vec::new())),
        };
    let (mut id, mut naming) = draft.first_id()?;
    loop {
        let (resolving, with_id) = (draft.clone(), id.clone());
        let mut resolved = off_thread_if(reads_files, move || resolving.resolve(&with_id)).await?;
        let warnings = std::mem::take(&mut resolved.warnings);
        match draft.commit(&id, naming, resolved).await {
            // The plan may hold the id, so it is resolved again.
            Err(error) if error.code == Code::RunIdTaken && naming != Naming::Chosen => {
                (id, naming) = (draft.generated_id(), Naming::Generated);
            }
            committed => return Ok((committed?, warnings)),
        }
    }
}

async fn off_thread_if<T: Send + 'static>(
    is_slow: bool,
    work: impl FnOnce() -> T + Send + 'static,
) -> T {
    if is_slow { blocking(work).await } else { work() }
}

impl Draft {
    fn prepare(call: Call, request: Spawn, instance: Instance) -> Result<Prepared> {
        let earlier = |key| earlier_spawn(&call.daemon.store.read()?, instance, &call.caller, key);
        if let Some(run) = earlier(None)? {
            return Ok(Prepared::Earlier(run));
        }
        let config = Config::read(&call.daemon.home)?;
        let output_limit = request.max_output.unwrap_or(config.limits.output_bytes);
        let values = serde_json::to_string(&request.values).context("encode the values")?;
        check(&request, values.len() as u64, output_limit, &config)?;

        let spool =
            Spool::new(&call.daemon.home.state_dir(instance), 0, Channel::Stdout, output_limit);
        let stdin =
            request.stdin.as_ref().map(|path| copy_stdin(path, spool, output_limit)).transpose()?;
        let key = request
            .key
            .clone()
            .map(|key| RequestKey { key, fingerprint: fingerprint(&request, &stdin) });
        // Before the recipe is read: it may have changed, or broken, since the first request.
        if key.is_some()
            && let Some(run) = earlier(key.as_ref())?
        {
            return Ok(Prepared::Earlier(run));
        }
        let (origin, recipe) = load(&call, &request, &config)?;
        let draft =
            Self { call, request, instance, output_limit, stdin, key, values, origin, recipe };
        Ok(Prepared::New(Box::new(draft)))
    }

    fn first_id(&self) -> Result<(String, Naming)> {
        match (&self.request.id, &self.origin) {
            (Some(id), _) => {
                let id = id.strip_prefix("run:").unwrap_or(id);
                check_name("run id", id).map(|()| (id.into(), Naming::Chosen))
            }
            (None, Origin::Recipe { name, .. }) if check_name("run id", name).is_ok() => {
                Ok((name.clone(), Naming::AfterRecipe))
            }
            _ => Ok((self.generated_id(), Naming::Generated)),
        }
    }

    fn generated_id(&self) -> String {
        let stem = match &self.origin {
            Origin::Recipe { name, .. } => name.replace(|c| !is_name_char(c), "-"),
            Origin::Command | Origin::Template { .. } => "run".into(),
        };
        let random = Ulid::generate().to_string().to_lowercase();
        let stem = &stem[..stem.len().min(LONGEST_NAME - SUFFIX_CHARS - 1)];
        format!("{stem}-{}", &random[random.len() - SUFFIX_CHARS..])
    }

    fn resolve(&self, id: &str) -> Result<Resolved> {
        match (&self.recipe, &self.request.what) {
            (Some(recipe), _) => {
                let injected = injected_values(id, &self.call.daemon.home.state_dir(self.instance));
                recipe.resolve(&self.request.values, &injected, &self.request.artifacts)
            }
            (None, What::Command(argv)) => Ok(Resolved {
                plan: Plan::command(argv.clone()),
                artifacts: Vec::new(),
                sees_state_dir: false,
                warnings: Vec::new(),
            }),
            (None, _) => unreachable!("anything but a command was loaded as a recipe"),
        }
    }

    /// The keeper has the environment before the commit, and starts nothing until after it.
    async fn commit(&self, id: &str, naming: Naming, resolved: Resolved) -> Result<Instance> {
        let daemon = &self.call.daemon;
        let mut keeper = daemon.keepers.take().await?;
        let assignment = self.assignment(id, resolved.sees_state_dir);
        keeper.send(&[Order::Assign(assignment)]).await.context("reach the run's keeper")?;

        let spawn =
            Action::Spawn { launch: Arc::new(self.launch(id, keeper.id, resolved)), naming };
        let answer = daemon.writer.ask(link::command(self.instance, spawn)).await;
        let answer = answer.map(|Answer::Run(instance)| instance);
        self.hand_over(keeper, &answer);
        answer
    }

    fn hand_over(&self, keeper: Keeper, answer: &Result<Instance>) {
        let daemon = self.call.daemon.clone();
        let run = answer.as_ref().ok().and_then(|&instance| daemon.board.get(instance));
        let run = run.filter(|run| run.now().header.keeper == keeper.id);
        match run.and_then(|run| Link::claim(&daemon, run)) {
            Some(link) => {
                tokio::spawn(link.serve(Some(keeper)));
                tokio::spawn(async move { daemon.keepers.stock().await });
            }
            // The log may name it after all, so it must serve no other run.
            None if answer.as_ref().is_err_and(|error| error.code == Code::Storage) => {
                tokio::spawn(keeper.dismiss());
            }
            None => drop(tokio::spawn(async move { daemon.keepers.take_back(keeper).await })),
        }
    }

    fn launch(&self, id: &str, keeper: ProcessId, resolved: Resolved) -> Launch {
        let settings = [
            self.key.clone().map(Setting::Key),
            self.request.timeout_ms.filter(|&ms| ms > 0).map(Setting::TimeoutMs),
            self.stdin.clone().map(Setting::Stdin),
            self.request.keep.then_some(Setting::Keep),
            resolved.sees_state_dir.then_some(Setting::SeesStateDir),
        ];
        let artifacts = resolved.artifacts.into_iter().map(Setting::Artifact);
        Launch {
            id: id.into(),
            owner: self.call.caller.clone(),
            keeper,
            cwd: self.request.surroundings.cwd.clone(),
            output_limit: self.output_limit,
            settings: settings.into_iter().flatten().chain(artifacts).collect(),
            origin: self.origin.clone(),
            values: self.values.clone(),
            plan: resolved.plan,
        }
    }

    fn assignment(&self, id: &str, needs_state_dir: bool) -> Assignment {
        let (daemon, surroundings) = (&self.call.daemon, &self.request.surroundings);
        let home = Bytes::from(daemon.home.path().to_owned());
        let ours = [
            (var::HOME, home.clone()),
            (var::ACTOR_HOME, home),
            (var::ACTOR, format!("run:{id}").into()),
            (var::BIN, daemon.installed.clone().into()),
        ];
        let is_ours = |entry: &Bytes| {
            let name = entry.split(|&byte| byte == b'=').next().unwrap_or_default();
            name == var::ATTEMPT.as_bytes() || ours.iter().any(|(ours, _)| name == ours.as_bytes())
        };
        let theirs = surroundings.env.iter().filter(|entry| !is_ours(entry)).cloned();
        let ours = ours.iter().map(|(name, value)| Bytes([name.as_bytes(), b"=", value].concat()));
        Assignment {
            instance: self.instance,
            needs_state_dir,
            output_limit: self.output_limit,
            cwd: surroundings.cwd.clone(),
            env: theirs.chain(ours).collect(),
            umask: surroundings.umask.unwrap_or(0o022),
            open_files: surroundings.open_files.unwrap_or(1024),
        }
    }
}

fn check(request: &Spawn, values_bytes: u64, output_limit: u64, config: &Config) -> Result<()> {
    let invalid = |message: String| Err(Error::new(Code::InvalidRequest, message));
    let cwd = request.surroundings.cwd.as_path();
    if !cwd.is_absolute() || !cwd.is_dir() {
        return invalid(format!("the directory {} is not there, or not absolute", cwd.display()));
    }
    if values_bytes > config.limits.values_bytes {
        let message = format!(
            "the values take {values_bytes} bytes, over the limit of {} (limits.values_bytes)",
            config.limits.values_bytes
        );
        return Err(
            Error::new(Code::LimitExceeded, message).hint("pass a file's path, or use --stdin")
        );
    }
    if output_limit < SMALLEST_LIMIT {
        return invalid(format!("the output limit must be at least {SMALLEST_LIMIT} bytes"));
    }
    if request.key.as_ref().is_some_and(|key| !(1..=LONGEST_KEY).contains(&key.len())) {
        return invalid(format!("a key must have 1 to {LONGEST_KEY} bytes"));
    }
    match &request.what {
        What::Command(argv) if argv.first().is_none_or(|program| program.is_empty()) => {
            invalid("the command names no program".into())
        }
        What::Command(argv) if argv.iter().any(|word| word.contains(&0)) => {
            invalid("an argument holds a NUL byte".into())
        }
        What::Command(_) if !request.values.is_empty() || !request.artifacts.is_empty() => invalid(
            "a plain command takes no values and declares no artifacts; use a template".into(),
        ),
        _ => Ok(()),
    }
}

fn load(call: &Call, request: &Spawn, config: &Config) -> Result<(Origin, Option<Recipe>)> {
    let entry = match &request.what {
        What::Command(_) => return Ok((Origin::Command, None)),
        What::Recipe(name) => Entry::Recipe(name),
        What::Template(text) => Entry::Template(text),
    };
    let user_home = request.surroundings.variable("HOME");
    let whereabouts =
        Whereabouts { cwd: request.surroundings.cwd.clone(), user_home: user_home.clone() };
    let catalogue = call.catalogue(config, &whereabouts);
    let recipe = catalogue.load(entry)?;
    let files = RecipeFiles {
        user_root: catalogue.user_root.into(),
        user_home,
        sources: recipe.sources.clone(),
    };
    let origin = match entry {
        Entry::Recipe(asked_for) => Origin::Recipe {
            asked_for: asked_for.into(),
            name: recipe.id.clone().unwrap_or_default(),
            files,
        },
        Entry::Template(text) => Origin::Template { text: text.into(), files },
    };
    Ok((origin, Some(recipe)))
}

fn injected_values(id: &str, state_dir: &std::path::Path) -> Map<String, Value> {
    let values = [
        ("run_id", id.into()),
        ("state_dir", state_dir.to_string_lossy().into()),
        ("actor_address", format!("run:{id}")),
        ("default_room", format!("room:{id}")),
        ("communication_file", state_dir.join("communication.json").to_string_lossy().into()),
    ];
    values.into_iter().map(|(name, value): (&str, String)| (name.into(), value.into())).collect()
}

/// Stdin is stored like a step's output, so that it is there for every attempt and after a crash.
fn copy_stdin(path: &Bytes, spool: Spool, limit: u64) -> Result<Capture> {
    let attempt = format!("read {} as stdin", path.lossy());
    let too_large = || {
        Error::new(Code::LimitExceeded, format!("stdin is over the limit of {limit} bytes"))
            .hint("raise the limit with --max-output, or let the command open the file itself")
    };
    let found = fs::metadata(path.as_path()).context(&attempt)?;
    if !found.is_file() {
        return Err(io::Error::other("it is not a regular file")).context(&attempt);
    }
    if found.len() > limit {
        return Err(too_large());
    }
    let file = File::open(path.as_path()).context(&attempt)?.take(limit.saturating_add(1));
    let mut sink = Sink::new(spool);
    if io::copy(&mut io::BufReader::with_capacity(1 << 20, file), &mut sink).context(&attempt)?
        > limit
    {
        return Err(too_large());
    }
    sink.sync().context("store the run's stdin")?;
    Ok(sink.seal())
}

/// All that makes two requests the same. The environment is left out: it must not reach the disk.
fn fingerprint(request: &Spawn, stdin: &Option<Capture>) -> [u8; 32] {
    let Spawn { what, id, values, artifacts, timeout_ms, max_output, keep, surroundings, .. } =
        request;
    let stdin = stdin.as_ref().map(|stdin| stdin.hash().to_string());
    let mut parts =
        json!([what, id, values, artifacts, timeout_ms, max_output, keep, surroundings.cwd, stdin]);
    parts.sort_all_objects();
    blake3::hash(parts.to_string().as_bytes()).into()
}
