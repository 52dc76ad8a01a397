//! An rdma_cm identifier, which is to RDMA what a socket is to TCP. Each has an event channel to
//! itself, so no call waits for the network.

use std::ffi::c_int;
use std::net::{IpAddr, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::task::{Context, Poll, ready};
use std::{io, ptr, slice};

use rdma_sys::rdma_cm_event_type::*;
use rdma_sys::*;
use socket2::SockAddr;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::{Owned, explain, never_block, status, text};

/// Sent with each request. It names the version of [`crate::flow`].
const PROTOCOL: &[u8] = b"wattmesh-rdma/1\0";
const RESOLVE_WITHIN_MS: c_int = 2000;
/// A packet is sent again after 4.096 µs × 2^17, about half a second.
const ACK_TIMEOUT: u8 = 17;
/// So a send to a dead machine fails in about 4 s. Soft-RoCE takes 7 to mean for ever.
const RETRIES: u8 = 6;
const BACKLOG: c_int = 64;

/// From `rdma_cma.h`, where they have no type to be bound by.
const OPTION_ID: c_int = 0;
const OPTION_ID_ACK_TIMEOUT: c_int = 3;
/// InfiniBand's reason for a rejection by the system, not by a program.
const INVALID_SERVICE_ID: c_int = 8;

const NO_DEVICE: &str = "no RDMA device is in reach (`rdma link` must list one, its provider library \
                         must be installed, and /dev/infiniband must be open to this user)";

pub struct Id {
    raw: Owned<rdma_cm_id>,
    events: Owned<rdma_event_channel>,
}

pub enum Event {
    /// A caller who speaks our protocol.
    Request(Id, SocketAddr),
    Step(rdma_cm_event_type::Type),
    Failure(io::Error),
}

impl Id {
    pub fn new() -> io::Result<Id> {
        let (events, mut raw) = (event_channel()?, ptr::null_mut());
        // SAFETY: the channel outlives the identifier, by the order of the fields.
        unsafe {
            status(rdma_create_id(events.get(), &mut raw, ptr::null_mut(), rdma_port_space::RDMA_PS_TCP))?;
            Ok(Id { raw: Owned::new(raw, |id| _ = rdma_destroy_id(id))?, events })
        }
    }

    pub fn bound(address: SocketAddr) -> io::Result<Id> {
        let id = Id::new()?;
        // The system would bind a loopback address, and then no one could connect to it.
        if address.ip().is_loopback() {
            return Err(off_device(address.ip(), io::Error::from_raw_os_error(libc::ENODEV)));
        }
        // SAFETY: the address is only read, during the call.
        status(unsafe { rdma_bind_addr(id.get(), SockAddr::from(address).as_ptr().cast_mut().cast()) })
            .map_err(|error| off_device(address.ip(), error))?;
        Ok(id)
    }

    pub fn watched(self) -> io::Result<AsyncFd<Id>> {
        // SAFETY: it owns the descriptor, which stays open and the same until it is dropped.
        Ok(unsafe { AsyncFd::register_with_interest(self, Interest::READABLE) }?)
    }

    pub fn get(&self) -> *mut rdma_cm_id {
        self.raw.get()
    }

    /// The device's protection domain, which lasts as long as this identifier. A wildcard has none.
    pub fn domain(&self) -> Option<*mut ibv_pd> {
        // SAFETY: the identifier is live.
        Some(unsafe { (*self.get()).pd }).filter(|domain| !domain.is_null())
    }

    pub fn listen(&self) -> io::Result<()> {
        // SAFETY: the identifier is live.
        status(unsafe { rdma_listen(self.get(), BACKLOG) })
    }

    pub fn resolve_address(&self, target: SocketAddr) -> io::Result<()> {
        let target = SockAddr::from(target);
        // SAFETY: the address is only read, during the call. The source may be null.
        status(unsafe {
            rdma_resolve_addr(
                self.get(),
                ptr::null_mut(),
                target.as_ptr().cast_mut().cast(),
                RESOLVE_WITHIN_MS,
            )
        })
    }

    /// Call it before the route is resolved or the request is accepted.
    pub fn limit_patience(&self) -> io::Result<()> {
        let mut timeout = ACK_TIMEOUT;
        // SAFETY: this option is one byte, read during the call.
        status(unsafe {
            rdma_set_option(self.get(), OPTION_ID, OPTION_ID_ACK_TIMEOUT, (&raw mut timeout).cast(), 1)
        })
    }

    pub fn resolve_route(&self) -> io::Result<()> {
        // SAFETY: the identifier is live.
        status(unsafe { rdma_resolve_route(self.get(), RESOLVE_WITHIN_MS) })
    }

    pub fn connect(&self) -> io::Result<()> {
        // SAFETY: the terms are copied during the call.
        status(unsafe { rdma_connect(self.get(), &mut terms()) })
    }

    pub fn accept(&self) -> io::Result<()> {
        // SAFETY: the terms are copied during the call.
        status(unsafe { rdma_accept(self.get(), &mut terms()) })
    }

    /// Tells the peer, and waits for nothing. It does no harm if there is no connection.
    pub fn disconnect(&self) {
        // SAFETY: the identifier is live, and has a device if it has a domain.
        self.domain().inspect(|_| unsafe { _ = rdma_disconnect(self.get()) });
    }

    /// Acknowledges each event at once, or destroying the identifier would wait for it.
    fn take_event(&mut self) -> io::Result<Option<Event>> {
        let mut event = ptr::null_mut();
        // SAFETY: the event and its private data are read only before it is acknowledged. A request
        // brings a new identifier, which is ours to destroy.
        unsafe {
            status(rdma_get_cm_event(self.events.get(), &mut event))?;
            let (kind, code, id) = ((*event).event, (*event).status, (*event).id);
            let is_ours = kind == RDMA_CM_EVENT_CONNECT_REQUEST && {
                let rdma_conn_param { private_data: data, private_data_len: length, .. } =
                    (*event).param.conn;
                !data.is_null() && slice::from_raw_parts(data.cast(), length.into()).starts_with(PROTOCOL)
            };
            rdma_ack_cm_event(event);
            if kind != RDMA_CM_EVENT_CONNECT_REQUEST {
                return Ok(Some(failure(kind, code).map_or(Event::Step(kind), Event::Failure)));
            }
            // Destroying it rejects the request.
            let raw = Owned::new(id, |id| _ = rdma_destroy_id(id))?;
            Ok(if is_ours { Id::adopt(raw).ok() } else { None })
        }
    }

    /// Moves a caller's identifier off the listener's channel.
    fn adopt(raw: Owned<rdma_cm_id>) -> io::Result<Event> {
        let events = event_channel()?;
        // SAFETY: both are live, and no event of the identifier waits for an acknowledgement. The
        // address is copied from a whole `sockaddr_storage` to another.
        let ((), from) = unsafe {
            let from = SockAddr::try_init(|storage, _| {
                storage.write(ptr::read((&raw const (*raw.get()).route.addr.dst_addr_union).cast()));
                Ok(())
            })?;
            status(rdma_migrate_id(raw.get(), events.get()))?;
            from
        };
        Ok(Event::Request(Id { raw, events }, from.as_socket().ok_or(io::ErrorKind::Unsupported)?))
    }
}

impl AsRawFd for Id {
    fn as_raw_fd(&self) -> RawFd {
        // SAFETY: the channel is live.
        unsafe { (*self.events.get()).fd }
    }
}

pub fn poll_event(id: &mut AsyncFd<Id>, cx: &mut Context<'_>) -> Poll<io::Result<Event>> {
    loop {
        if let Ok(taken) = ready!(id.poll_read_ready_mut(cx))?.try_io(|id| id.get_mut().take_event())
            && let Some(event) = taken?
        {
            return Poll::Ready(Ok(event));
        }
    }
}

/// Waits for this step of a connection's set-up.
pub async fn reach(id: &mut AsyncFd<Id>, step: rdma_cm_event_type::Type) -> io::Result<()> {
    loop {
        match std::future::poll_fn(|cx| poll_event(id, cx)).await? {
            Event::Step(reached) if reached == step => return Ok(()),
            Event::Failure(error) => return Err(error),
            _ => {}
        }
    }
}

pub fn off_device(address: IpAddr, error: io::Error) -> io::Error {
    let meaning = format!("no RDMA device serves {address} (use an address on an interface in `rdma link`)");
    explain(&[libc::ENODEV], &meaning, error)
}

fn event_channel() -> io::Result<Owned<rdma_event_channel>> {
    // SAFETY: a constructor and its destructor.
    let events = unsafe { Owned::new(rdma_create_event_channel(), |it| rdma_destroy_event_channel(it)) }
        .map_err(|error| {
            explain(&[libc::ENODEV, libc::ENOENT, libc::EACCES, libc::EPERM], NO_DEVICE, error)
        })?;
    // SAFETY: the channel is live.
    never_block(unsafe { (*events.get()).fd })?;
    Ok(events)
}

/// No RDMA reads, and no waiting for a receiver: flow control sees to it that one is always ready.
fn terms() -> rdma_conn_param {
    rdma_conn_param {
        private_data: PROTOCOL.as_ptr().cast(),
        private_data_len: PROTOCOL.len() as u8,
        responder_resources: 0,
        initiator_depth: 0,
        flow_control: 0,
        retry_count: RETRIES,
        rnr_retry_count: 0,
        srq: 0,
        qp_num: 0,
    }
}

fn failure(kind: rdma_cm_event_type::Type, code: c_int) -> Option<io::Error> {
    use io::ErrorKind::{ConnectionRefused, ConnectionReset, NetworkDown, TimedOut};
    Some(match kind {
        RDMA_CM_EVENT_DISCONNECTED => io::Error::new(ConnectionReset, "the peer closed the RDMA connection"),
        RDMA_CM_EVENT_REJECTED if code == INVALID_SERVICE_ID => {
            io::Error::new(ConnectionRefused, "nothing listens for RDMA there")
        }
        RDMA_CM_EVENT_REJECTED => io::Error::new(
            ConnectionRefused,
            "the peer refused the RDMA connection: it is busy, short of locked memory or of another version",
        ),
        RDMA_CM_EVENT_UNREACHABLE => io::Error::new(TimedOut, "the peer does not answer RDMA requests"),
        RDMA_CM_EVENT_DEVICE_REMOVAL => io::Error::new(NetworkDown, "the RDMA device was removed"),
        _ if code < 0 => io::Error::from_raw_os_error(-code),
        RDMA_CM_EVENT_ADDR_ERROR | RDMA_CM_EVENT_ROUTE_ERROR | RDMA_CM_EVENT_CONNECT_ERROR => {
            // SAFETY: it returns a static string for any number.
            io::Error::other(unsafe { text(rdma_event_str(kind)) })
        }
        _ => return None,
    })
}
