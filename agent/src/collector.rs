//! The actor that wakes the recorder: when a file changes, a live source speaks, a batch is old or the spool has room.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use actix::prelude::*;
use anyhow::Result;
use futures_util::{StreamExt, stream};
use inotify::Inotify;
use log::warn;
use tokio::sync::mpsc;
use tokio_stream::wrappers::WatchStream;
use wattmesh_analytics::Plan;
use wattmesh_node::clock;
use wattmesh_node::daemon::{Ping, Stop, fail};
use wattmesh_node::disk::Cursor;
use wattmesh_protocol::Millis;

use crate::Config;
use crate::live::{Intake, Parcel};
use crate::pipe::{self, Chunk};
use crate::recorder::Recorder;

/// For file systems that announce no changes, such as NFS.
const POLL: Duration = Duration::from_secs(1);

const PIPE_QUEUE: usize = 2;

pub struct Collector {
    recorder: Recorder,
    /// Also read at a stop: what has left a pipe cannot be read again.
    from_pipes: Option<Rc<RefCell<mpsc::Receiver<Chunk>>>>,
    from_tasks: Rc<RefCell<mpsc::Receiver<Parcel>>>,
    is_awake: bool,
    /// With the deadline that it is for.
    alarm: Option<(Millis, SpawnHandle)>,
}

impl Collector {
    pub fn new(recorder: Recorder, from_tasks: mpsc::Receiver<Parcel>) -> Collector {
        let from_tasks = Rc::new(RefCell::new(from_tasks));
        Collector { recorder, from_pipes: None, from_tasks, is_awake: false, alarm: None }
    }

    /// Reads on the next turn of the event loop, so that a backlog never starves the mailbox.
    fn wake(&mut self, ctx: &mut Context<Self>) {
        if std::mem::replace(&mut self.is_awake, true) {
            return;
        }
        ctx.spawn(tokio::task::yield_now().into_actor(self).map(|(), collector, ctx| {
            collector.is_awake = false;
            if collector.recorder.read_files().unwrap_or_else(|error| fail(error)) {
                collector.wake(ctx);
            }
            collector.set_alarm(ctx);
        }));
    }

    fn set_alarm(&mut self, ctx: &mut Context<Self>) {
        let Some(deadline) = self.recorder.batcher.deadline() else { return };
        let wait = Duration::from_millis((deadline - clock::steady()).max(0).unsigned_abs());
        if wait < POLL && self.alarm.is_none_or(|(set_for, _)| deadline < set_for) {
            let alarm = ctx.run_later(wait, |collector, ctx| {
                collector.alarm = None;
                collector.wake(ctx);
            });
            if let Some((_, later)) = self.alarm.replace((deadline, alarm)) {
                ctx.cancel_future(later);
            }
        }
    }

    fn watch_files(&mut self, ctx: &mut Context<Self>) -> Result<()> {
        let events = Inotify::init()?.into_event_stream([0; 1024])?;
        self.recorder.sources.watches = Some(events.watches());
        self.recorder.sources.watch_folders();
        ctx.add_stream(events.map(|_| FileChanged));
        Ok(())
    }
}

impl Actor for Collector {
    type Context = Context<Self>;

    fn started(&mut self, ctx: &mut Context<Self>) {
        self.watch_files(ctx)
            .unwrap_or_else(|error| warn!("looking for changes once a second: inotify: {error}"));
        let (chunks, from_pipes) = mpsc::channel(PIPE_QUEUE);
        for (number, path) in self.recorder.sources.pipe_paths().enumerate() {
            pipe::spawn(number, path, chunks.clone());
        }
        let from_pipes = self.from_pipes.insert(Rc::new(RefCell::new(from_pipes))).clone();
        ctx.add_stream(stream::poll_fn(move |task| from_pipes.borrow_mut().poll_recv(task)));
        let from_tasks = self.from_tasks.clone();
        ctx.add_stream(stream::poll_fn(move |task| from_tasks.borrow_mut().poll_recv(task)));
        ctx.add_stream(WatchStream::from_changes(self.recorder.spool.releases()));
        ctx.run_interval(POLL, |collector, ctx| {
            collector.recorder.sources.watch_folders();
            collector.recorder.read_health().unwrap_or_else(|error| fail(error));
            collector.recorder.read_weather().unwrap_or_else(|error| fail(error));
            collector.wake(ctx);
        });
        self.wake(ctx);
    }
}

struct FileChanged;

impl StreamHandler<FileChanged> for Collector {
    fn handle(&mut self, _: FileChanged, ctx: &mut Context<Self>) {
        self.wake(ctx);
    }

    fn finished(&mut self, _: &mut Context<Self>) {}
}

/// The uplink has released part of the spool.
impl StreamHandler<Cursor> for Collector {
    fn handle(&mut self, _: Cursor, ctx: &mut Context<Self>) {
        if self.recorder.is_waiting {
            self.wake(ctx);
        }
    }
}

impl StreamHandler<Chunk> for Collector {
    fn handle(&mut self, chunk: Chunk, ctx: &mut Context<Self>) {
        self.recorder.read_pipe(&chunk).unwrap_or_else(|error| fail(error));
        self.set_alarm(ctx);
    }

    fn finished(&mut self, _: &mut Context<Self>) {}
}

impl StreamHandler<Parcel> for Collector {
    fn handle(&mut self, parcel: Parcel, ctx: &mut Context<Self>) {
        self.recorder.read_parcel(parcel).unwrap_or_else(|error| fail(error));
        self.set_alarm(ctx);
    }

    fn finished(&mut self, _: &mut Context<Self>) {}
}

#[derive(Message)]
#[rtype(result = "()")]
pub struct Reload(pub Config, pub Plan);

impl Handler<Reload> for Collector {
    type Result = ();

    fn handle(&mut self, Reload(config, plan): Reload, ctx: &mut Context<Self>) {
        self.recorder.retune(&config, plan).unwrap_or_else(|error| fail(error));
        self.recorder.sources.set_files(config.files());
        self.wake(ctx);
    }
}

impl Handler<Ping> for Collector {
    type Result = ();

    fn handle(&mut self, _: Ping, _: &mut Context<Self>) {}
}

impl Handler<Stop> for Collector {
    type Result = Result<()>;

    fn handle(&mut self, _: Stop, ctx: &mut Context<Self>) -> Result<()> {
        ctx.terminate();
        let next = || self.from_pipes.as_ref()?.borrow_mut().try_recv().ok();
        for chunk in std::iter::from_fn(next).take(2 * PIPE_QUEUE) {
            self.recorder.read_pipe(&chunk)?;
        }
        for parcel in std::iter::from_fn(|| self.from_tasks.borrow_mut().try_recv().ok()).take(Intake::QUEUE)
        {
            self.recorder.read_parcel(parcel)?;
        }
        self.recorder.read_health()?;
        self.recorder.stop()
    }
}
