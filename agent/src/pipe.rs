//! A live source: a named pipe or standard input. What it gives cannot be read a second time.

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use log::warn;
use tokio::sync::mpsc;

/// Some bytes from the pipe with this number, or none when its writer has gone.
pub struct Chunk {
    pub pipe: usize,
    pub bytes: Vec<u8>,
}

/// Reads on a thread of its own, since opening a pipe waits for a writer.
pub fn spawn(pipe: usize, path: PathBuf, chunks: mpsc::Sender<Chunk>) {
    std::thread::spawn(move || {
        let mut last_failure = None;
        while !chunks.is_closed() {
            match read_to_end(&path, |bytes| chunks.blocking_send(Chunk { pipe, bytes }).is_ok()) {
                Ok(true) => last_failure = None,
                Ok(false) => return,
                Err(error) => {
                    if last_failure.replace(error.kind()) != Some(error.kind()) {
                        warn!("cannot read {}: {error}", path.display());
                    }
                    std::thread::sleep(Duration::from_secs(1));
                }
            }
        }
    });
}

/// Says whether another writer may come.
fn read_to_end(path: &Path, mut take: impl FnMut(Vec<u8>) -> bool) -> io::Result<bool> {
    let is_stdin = path == Path::new("/dev/stdin");
    if !is_stdin && !path.metadata()?.file_type().is_fifo() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "it is not a named pipe; use kind = \"file\""));
    }
    let mut input: Box<dyn Read> = if is_stdin { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut buffer = vec![0; 16 << 10];
    loop {
        let length = match input.read(&mut buffer) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            read => read?,
        };
        if !take(buffer[..length].to_vec()) || length == 0 {
            return Ok(!is_stdin);
        }
    }
}
