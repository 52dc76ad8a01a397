//! The end that is called.

use std::future::poll_fn;
use std::io;
use std::net::SocketAddr;

use tokio::io::unix::AsyncFd;

use super::Channel;
use super::id::{Event, Id, poll_event};
use super::queues::Memory;

pub struct Listener(AsyncFd<Id>);

impl Listener {
    /// Fails as [`Listener::bind`] would, unless that is for the port. It needs no runtime.
    pub fn check(address: SocketAddr) -> io::Result<()> {
        usable(SocketAddr::new(address.ip(), 0)).map(drop)
    }

    pub fn bind(address: SocketAddr) -> io::Result<Listener> {
        let id = usable(address)?;
        id.listen()?;
        Ok(Listener(id.watched()?))
    }

    /// It is safe to cancel. After an error, such as the loss of the device, bind anew.
    pub async fn request(&mut self) -> io::Result<Request> {
        loop {
            match poll_fn(|cx| poll_event(&mut self.0, cx)).await? {
                Event::Request(id, from) => return Ok(Request { id, from }),
                Event::Failure(error) => return Err(error),
                Event::Step(_) => {}
            }
        }
    }
}

/// Tries one link's memory too, if the address names a device.
fn usable(address: SocketAddr) -> io::Result<Id> {
    let id = Id::bound(address)?;
    // SAFETY: the memory is dropped here, and the domain lasts as long as the identifier.
    id.domain().map(|domain| unsafe { Memory::register(domain) }).transpose()?;
    Ok(id)
}

/// A caller, who has no buffers yet. Dropping it refuses them.
pub struct Request {
    id: Id,
    pub from: SocketAddr,
}

impl Request {
    /// It has no time limit of its own.
    pub async fn accept(self) -> io::Result<Channel> {
        self.id.limit_patience()?;
        Channel::establish(self.id.watched()?, Id::accept).await
    }
}
