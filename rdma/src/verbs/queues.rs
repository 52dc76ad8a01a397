//! A queue pair, its completions and its memory.

use std::ops::Range;
use std::os::fd::{AsRawFd, RawFd};
use std::task::{Context, Poll};
use std::{io, mem, ptr};

use rdma_sys::*;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::id::Id;
use super::{Owned, explain, never_block, status, text};
use crate::flow::{Batch, DEPTH, MEMORY, Message, SLOT};

const LOW_LIMIT: &str = "too little memory may be locked for RDMA, which takes over 1 MiB a link \
                         (raise `ulimit -l`, or LimitMEMLOCK= under systemd)";

/// The number of every send. That of a receive is the start of its slot.
const SEND: u64 = u64::MAX;

pub enum Completion {
    Sent,
    Received(Message),
}

/// Registered for the local device alone, so a peer can name no byte of it.
pub struct Memory {
    region: Owned<ibv_mr>,
    bytes: Owned<u8>,
}

impl Memory {
    /// # Safety
    /// The domain outlives the result.
    pub unsafe fn register(domain: *mut ibv_pd) -> io::Result<Memory> {
        let access = ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 as i32;
        // SAFETY: constructors and their destructors. The bytes outlive the region, by the order of the fields.
        unsafe {
            let bytes = Owned::<u8>::new(libc::calloc(MEMORY, 1).cast(), |bytes| libc::free(bytes.cast()))?;
            let region = ibv_reg_mr(domain, bytes.get().cast(), MEMORY, access);
            Ok(Memory { region: Owned::new(region, |it| _ = ibv_dereg_mr(it)).map_err(low_limit)?, bytes })
        }
    }

    /// # Safety
    /// No unfinished request covers the range.
    pub unsafe fn slice(&mut self, range: Range<usize>) -> &mut [u8] {
        assert!(range.start <= range.end && range.end <= MEMORY);
        // SAFETY: it is in bounds and initialised, and the caller promises that the device keeps out.
        unsafe { std::slice::from_raw_parts_mut(self.bytes.get().add(range.start), range.len()) }
    }

    fn entry(&self, range: Range<usize>) -> ibv_sge {
        // SAFETY: the region is live.
        let lkey = unsafe { (*self.region.get()).lkey };
        ibv_sge { addr: self.bytes.get() as u64 + range.start as u64, length: range.len() as u32, lkey }
    }
}

/// Readable once a completion has arrived in an armed queue.
struct Bell(Owned<ibv_comp_channel>);

impl AsRawFd for Bell {
    fn as_raw_fd(&self) -> RawFd {
        // SAFETY: the channel is live.
        unsafe { (*self.0.get()).fd }
    }
}

/// The fields are dropped in this order, after the queue pair.
pub struct Queues {
    pub memory: Memory,
    completions: Owned<ibv_cq>,
    bell: AsyncFd<Bell>,
    pub id: AsyncFd<Id>,
}

impl Queues {
    pub fn new(id: AsyncFd<Id>) -> io::Result<Queues> {
        let domain = id.get_ref().domain().ok_or_else(|| io::Error::from_raw_os_error(libc::ENODEV))?;
        // SAFETY: constructors and their destructors, each object outlived by those that it is given.
        // The bell owns its descriptor. All zeroes are valid attributes.
        unsafe {
            let device = (*domain).context;
            let bell =
                Bell(Owned::new(ibv_create_comp_channel(device), |it| _ = ibv_destroy_comp_channel(it))?);
            never_block(bell.as_raw_fd())?;
            let bell = AsyncFd::register_with_interest(bell, Interest::READABLE)?;
            let queue = ibv_create_cq(device, 2 * DEPTH as i32, ptr::null_mut(), bell.get_ref().0.get(), 0);
            let completions = Owned::new(queue, |it| _ = ibv_destroy_cq(it)).map_err(low_limit)?;
            status(ibv_req_notify_cq(queue, 0))?;
            let memory = Memory::register(domain)?;

            let mut pair: ibv_qp_init_attr = mem::zeroed();
            (pair.send_cq, pair.recv_cq, pair.qp_type) = (queue, queue, ibv_qp_type::IBV_QPT_RC);
            (pair.cap.max_send_wr, pair.cap.max_recv_wr) = (DEPTH as u32, DEPTH as u32);
            (pair.cap.max_send_sge, pair.cap.max_recv_sge) = (1, 1);
            status(rdma_create_qp(id.get_ref().get(), domain, &mut pair)).map_err(low_limit)?;
            Ok(Queues { memory, completions, bell, id })
        }
    }

    /// One call for the receives and one for the sends, of which only the last is reported.
    pub fn post(&mut self, Batch { receives, sends }: Batch) -> io::Result<()> {
        // SAFETY: the identifier is live.
        let pair = unsafe { (*self.id.get_ref().get()).qp };

        let mut entries: Vec<_> = receives.iter().map(|&slot| self.memory.entry(slot..slot + SLOT)).collect();
        let requests = entries.iter_mut().zip(&receives).map(|(entry, &slot)| ibv_recv_wr {
            wr_id: slot as u64,
            next: ptr::null_mut(),
            sg_list: entry,
            num_sge: 1,
        });
        if let Some(first) = chain(&mut requests.collect::<Vec<_>>(), |request| &mut request.next) {
            // SAFETY: the chain is read during the call, and the memory outlives the queue pair.
            status(unsafe { ibv_post_recv(pair, first, &mut ptr::null_mut()) })?;
        }

        let mut entries: Vec<_> = sends.iter().map(|send| self.memory.entry(send.bytes.clone())).collect();
        let requests = entries.iter_mut().zip(&sends).zip(1..).map(|((entry, send), number)| ibv_send_wr {
            wr_id: SEND,
            sg_list: entry,
            num_sge: (!send.bytes.is_empty()).into(),
            opcode: ibv_wr_opcode::IBV_WR_SEND_WITH_IMM,
            send_flags: if number == sends.len() { ibv_send_flags::IBV_SEND_SIGNALED.0 } else { 0 },
            imm_data_invalidated_rkey_union: imm_data_invalidated_rkey_union_t {
                imm_data: send.header.to_be(),
            },
            // SAFETY: the rest are integers and raw pointers.
            ..unsafe { mem::zeroed() }
        });
        if let Some(first) = chain(&mut requests.collect::<Vec<_>>(), |request| &mut request.next) {
            // SAFETY: as for the receives.
            status(unsafe { ibv_post_send(pair, first, &mut ptr::null_mut()) })?;
        }
        Ok(())
    }

    /// Hands over all that has completed, and wakes the task when there is more.
    pub fn reap(
        &mut self,
        cx: &mut Context<'_>,
        mut take: impl FnMut(Completion) -> io::Result<()>,
    ) -> io::Result<()> {
        // The queue is armed before it is emptied, so no completion slips between the two.
        while let Poll::Ready(mut rung) = self.bell.poll_read_ready(cx)? {
            rung.try_io(|_| self.rearm()).unwrap_or(Ok(()))?;
        }
        // SAFETY: they hold only integers.
        let mut done: [ibv_wc; 2 * DEPTH] = unsafe { mem::zeroed() };
        // SAFETY: it writes no more entries than it is told, which are as many as can be outstanding.
        let count = unsafe { ibv_poll_cq(self.completions.get(), done.len() as i32, done.as_mut_ptr()) };
        let count = usize::try_from(count).map_err(|_| broken("its completions cannot be read"))?;
        done[..count].iter().try_for_each(|done| take(completion(done)?))
    }

    /// Acknowledges each event at once, or destroying the queue would wait for it.
    fn rearm(&self) -> io::Result<()> {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and so is its only queue.
        unsafe {
            status(ibv_get_cq_event(self.bell.get_ref().0.get(), &mut queue, &mut context))?;
            ibv_ack_cq_events(queue, 1);
            status(ibv_req_notify_cq(queue, 0))
        }
    }
}

impl Drop for Queues {
    fn drop(&mut self) {
        self.id.get_ref().disconnect();
        // SAFETY: `new` made the queue pair. Once it is gone, the device leaves the memory alone.
        unsafe { rdma_destroy_qp(self.id.get_ref().get()) }
    }
}

/// Links each request to the next, and gives the first.
fn chain<T>(requests: &mut [T], next: impl Fn(&mut T) -> &mut *mut T) -> Option<*mut T> {
    requests.iter_mut().rev().fold(None, |following, request| {
        *next(request) = following.unwrap_or(ptr::null_mut());
        Some(request)
    })
}

fn completion(done: &ibv_wc) -> io::Result<Completion> {
    if done.status != ibv_wc_status::IBV_WC_SUCCESS {
        // SAFETY: it returns a static string for any number.
        return Err(broken(&unsafe { text(ibv_wc_status_str(done.status)) }));
    }
    if done.wr_id == SEND {
        return Ok(Completion::Sent);
    }
    let (slot, length) = (done.wr_id as usize, done.byte_len as usize);
    let has_header = done.wc_flags & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0;
    if done.opcode != ibv_wc_opcode::IBV_WC_RECV || !has_header || length > SLOT {
        return Err(broken("the peer sent what is no message"));
    }
    // SAFETY: both of the union's fields are a `u32`.
    let header = u32::from_be(unsafe { done.imm_data_invalidated_rkey_union.imm_data });
    Ok(Completion::Received(Message { header, bytes: slot..slot + length }))
}

fn broken(cause: &str) -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, format!("the RDMA queue pair broke: {cause}"))
}

fn low_limit(error: io::Error) -> io::Error {
    explain(&[libc::ENOMEM, libc::EPERM], LOW_LIMIT, error)
}
