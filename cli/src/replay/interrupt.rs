//! Ctrl-C. The first asks the replay to stop, and the second ends the process.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};

pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn listen() -> Result<Interrupt> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
        let _context = runtime.enter();
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let mut next = async move || {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
        };
        let has_come = Arc::new(AtomicBool::new(false));
        let flag = has_come.clone();
        thread::spawn(move || {
            runtime.block_on(next());
            flag.store(true, Ordering::Relaxed);
            runtime.block_on(next());
            eprintln!("Stopped without waiting; `wattmesh query` shows what was stored.");
            exit()
        });
        Ok(Interrupt(has_come))
    }

    pub fn has_come(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// With the status that shells expect of an interrupted command.
pub fn exit() -> ! {
    std::process::exit(130)
}
