//! The life of a daemon: arguments, start, reload, watchdog and stop.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result};
use lexopt::Arg::{Long, Short, Value};
use log::{error, info};
use sd_notify::NotifyState;
use serde::de::DeserializeOwned;
use tokio::signal::unix::{SignalKind, signal};

use crate::config;
use crate::doctor::Checkup;

/// How long a stop may take. Nothing durable depends on it finishing.
const STOP_WITHIN: Duration = Duration::from_secs(60);

/// A set of running actors. Its methods are called on the main thread, one at a time.
pub trait Daemon: Sized {
    const NAME: &'static str;
    const ABOUT: &'static str;
    type Config: DeserializeOwned;

    /// Tries everything that a start would read, and changes nothing.
    fn check(config: &Self::Config) -> Result<()>;

    /// What `doctor` looks at, once the settings have passed.
    fn examine(config: &Self::Config, checkup: &mut Checkup) -> impl Future<Output = ()>;

    fn start(config: Self::Config) -> impl Future<Output = Result<Self>>;

    /// Applies what can change while it runs. On an error, all stays as it was.
    fn reload(&mut self, _config: Self::Config) -> impl Future<Output = Result<()>> {
        async { anyhow::bail!("{} takes new settings only when it starts", Self::NAME) }
    }

    /// Returns once the actors on the data path have answered.
    fn ping(&self) -> impl Future<Output = Result<()>>;

    fn stop(self) -> impl Future<Output = Result<()>>;
}

const OPTIONS: &str = "Options:
      --config FILE  The TOML file with its settings
      --check        Check the settings and the files that they name, then exit
  -h, --help         Print help
  -V, --version      Print version";

#[derive(PartialEq)]
enum Task {
    Run,
    Check,
    Doctor,
}

/// Where the packages' units look for the settings.
pub fn usual_settings<D: Daemon>() -> PathBuf {
    format!("/etc/wattmesh/{}.toml", D::NAME.trim_start_matches("wattmesh-")).into()
}

/// With the settings' path. clap would add 300 KB to an agent.
fn arguments<D: Daemon>(usage: &str) -> Result<(PathBuf, Task), lexopt::Error> {
    let (mut parser, mut path, mut task) = (lexopt::Parser::from_env(), None, Task::Run);
    let say = |text: String| {
        println!("{text}");
        std::process::exit(0)
    };
    while let Some(argument) = parser.next()? {
        match argument {
            Long("config") => path = Some(parser.value()?.into()),
            Long("check") => task = Task::Check,
            Value(word) if word == "doctor" => task = Task::Doctor,
            Short('h') | Long("help") => say(format!("{}\n\nUsage: {usage}\n\n{OPTIONS}", D::ABOUT)),
            Short('V') | Long("version") => say(format!("{} {}", D::NAME, env!("CARGO_PKG_VERSION"))),
            _ => return Err(argument.unexpected()),
        }
    }
    let path = path.or_else(|| (task == Task::Doctor).then(usual_settings::<D>));
    Ok((path.ok_or("--config FILE is required")?, task))
}

pub fn main<D: Daemon>() -> ExitCode {
    main_beside::<D>("")
}

/// For a program with another command too, whose usage goes on a line below the daemon's.
pub fn main_beside<D: Daemon>(other_usage: &str) -> ExitCode {
    let usage = format!(
        "{0} --config FILE [--check]\n       {0} doctor [--config FILE]\n       {other_usage}",
        D::NAME
    );
    let usage = usage.trim_ascii_end();
    let (path, task) = arguments::<D>(usage).unwrap_or_else(|error| misused(error, usage));
    if task == Task::Doctor {
        prepare_process("error");
        let mut checkup = Checkup::default();
        actix::System::new().block_on(checkup.examine::<D>(&path));
        return conclude(checkup.finish());
    }
    prepare_process("info");
    conclude(config::load(&path).and_then(|config| {
        D::check(&config).with_context(|| path.display().to_string())?;
        if task == Task::Check {
            println!("{} is valid", path.display());
            return Ok(());
        }
        actix::System::new().block_on(run::<D>(config, &path))
    }))
}

/// Ends the process over a mistake in its arguments.
pub fn misused(error: lexopt::Error, usage: &str) -> ! {
    eprintln!("error: {error}\n\nUsage: {usage}");
    std::process::exit(2)
}

pub fn conclude(outcome: Result<()>) -> ExitCode {
    outcome.map_or_else(|error| fail(error), |()| ExitCode::SUCCESS)
}

/// Logs to standard error, and makes a panic end the process: actix would carry on without the actor.
pub fn prepare_process(default_level: &str) {
    env_logger::Builder::new()
        .filter_level(log::LevelFilter::Off)
        .parse_filters(&format!(
            "wattmesh={}",
            std::env::var("WATTMESH_LOG").as_deref().unwrap_or(default_level)
        ))
        .format(|out, record| writeln!(out, "{}: {}", record.level().as_str().to_lowercase(), record.args()))
        .init();
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

/// Ends the process. A restarted daemon recovers from its disk; a half-alive one would hide the fault.
pub fn fail(error: impl Into<anyhow::Error>) -> ! {
    error!("{}", format!("{:#}", error.into()).trim_end());
    std::process::exit(1)
}

async fn run<D: Daemon>(config: D::Config, path: &Path) -> Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut hang_up = signal(SignalKind::hangup())?;
    let mut daemon = D::start(config).await?;
    sd_notify::notify(&[NotifyState::Ready])?;
    info!("{} is ready", D::NAME);

    let mut watchdog =
        tokio::time::interval(sd_notify::watchdog_enabled().map_or(STOP_WITHIN, |limit| limit / 3));
    loop {
        tokio::select! {
            biased;
            _ = terminate.recv() => break,
            _ = interrupt.recv() => break,
            _ = hang_up.recv() => match async { daemon.reload(config::load(path)?).await }.await {
                Ok(()) => info!("reloaded {}", path.display()),
                Err(error) => error!("keeping the running settings: {error:#}"),
            },
            _ = watchdog.tick() => {
                daemon.ping().await?;
                sd_notify::notify(&[NotifyState::Watchdog])?;
            }
        }
    }
    sd_notify::notify(&[NotifyState::Stopping])?;
    tokio::time::timeout(STOP_WITHIN, daemon.stop()).await.context("the stop took too long")??;
    info!("{} has stopped", D::NAME);
    Ok(())
}

/// Asks an actor for a sign of life.
#[derive(actix::Message)]
#[rtype(result = "()")]
pub struct Ping;

/// Asks an actor to put its state on disk and take no more work.
#[derive(actix::Message)]
#[rtype(result = "Result<()>")]
pub struct Stop;
