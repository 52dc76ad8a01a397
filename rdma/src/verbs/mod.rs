//! The shell around [`crate::flow`]: rdma_cm sets a connection up, and verbs carry it.

mod channel;
mod id;
mod listener;
mod queues;

use std::ffi::{CStr, c_char, c_int};
use std::io;
use std::os::fd::RawFd;
use std::ptr::NonNull;

pub use channel::Channel;
pub use listener::{Listener, Request};

/// An object of the C libraries, destroyed on drop. Declare it before the objects that it uses.
struct Owned<T> {
    pointer: NonNull<T>,
    destroy: unsafe fn(*mut T),
}

// SAFETY: libibverbs and librdmacm are thread-safe, and tie no object to a thread.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// Takes what a constructor returned, or its `errno`.
    ///
    /// # Safety
    /// The pointer is null, or stays valid until `destroy` is called with it, which nothing else does.
    unsafe fn new(pointer: *mut T, destroy: unsafe fn(*mut T)) -> io::Result<Owned<T>> {
        Ok(Owned { pointer: NonNull::new(pointer).ok_or_else(io::Error::last_os_error)?, destroy })
    }

    fn get(&self) -> *mut T {
        self.pointer.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        unsafe { (self.destroy)(self.get()) }
    }
}

/// For calls that return -1 and set `errno`, and for those that return the error's number.
fn status(returned: c_int) -> io::Result<()> {
    match returned {
        0 => Ok(()),
        ..0 => Err(io::Error::last_os_error()),
        number => Err(io::Error::from_raw_os_error(number)),
    }
}

fn never_block(descriptor: RawFd) -> io::Result<()> {
    // SAFETY: this command takes no pointer.
    status(unsafe { libc::fcntl(descriptor, libc::F_SETFL, libc::O_NONBLOCK) })
}

/// # Safety
/// The pointer is to a C string.
unsafe fn text(pointer: *const c_char) -> String {
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned()
}

/// Says what the error means, where it has one of these numbers.
fn explain(numbers: &[c_int], meaning: &str, error: io::Error) -> io::Error {
    let is_known = error.raw_os_error().is_some_and(|number| numbers.contains(&number));
    if is_known { io::Error::new(error.kind(), meaning) } else { error }
}
