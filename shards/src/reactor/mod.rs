//! A shard's own io_uring: multishot receives into shared buffers, one send for each socket, and
//! the reads, writes and flushes of files.

mod uring;

use std::cell::RefCell;
use std::net::{Shutdown, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{io, mem, process};

use crossbeam_channel::Sender;
use io_uring::types::Fd;
use io_uring::{cqueue, opcode};
use slab::Slab;
use socket2::SockRef;

use crate::buffers::{self, Consumption, ReceiveBuffers};
use crate::files::Transfers;
use crate::socket::Epoch;
use crate::{Bell, Completions, Input, Instant, Parcel, Sent, SocketId, Sockets, Span};
pub(crate) use uring::{Token, Uring};

pub struct Reactor {
    pub(crate) uring: Uring,
    pub(crate) transfers: Rc<RefCell<Transfers>>,
    buffers: ReceiveBuffers,
    sockets: Slab<Socket>,
    /// Sockets whose receive may have to be started or cancelled.
    unsettled: Vec<u32>,
    bell: Bell,
    bell_is_polled: bool,
    generation: u32,
    epoch: Epoch,
    /// See [`Reactor::hand_idle_sockets_to`]. With the count of the epoch in which that was called.
    keeper: Option<(Sender<TcpStream>, u64)>,
}

/// Keeps its slot, descriptor and parcel until the kernel is done with them, even once closed.
struct Socket {
    stream: TcpStream,
    generation: u32,
    receive: Receive,
    wants_input: bool,
    /// The count of the epoch in which it last got a buffer.
    last_fed: u64,
    sending: Option<Sending>,
    closed: bool,
}

enum Queue {
    Unread,
    Unsent,
    Unacknowledged,
}

impl Socket {
    /// The bytes that the kernel holds.
    fn queued(&self, queue: Queue) -> usize {
        let request = match queue {
            Queue::Unread => libc::FIONREAD,
            Queue::Unsent => libc::SIOCOUTQNSD as _,
            Queue::Unacknowledged => libc::TIOCOUTQ,
        };
        let mut bytes: libc::c_int = 0;
        // SAFETY: Each request writes one int, or on failure nothing.
        unsafe { libc::ioctl(self.stream.as_raw_fd(), request, &mut bytes) };
        bytes.max(0) as usize
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Receive {
    Stopped,
    InFlight,
    Ended,
}

struct Sending {
    parcel: Parcel,
    /// What a `sendmsg` points at.
    _vectored: Option<(Box<libc::msghdr>, Vec<libc::iovec>)>,
}

impl Reactor {
    /// Must be called on the thread that will use the result.
    pub(crate) fn new(bell: Bell, preferred: Consumption) -> io::Result<Self> {
        Self::on(Uring::new()?, bell, preferred)
    }

    fn on(uring: Uring, bell: Bell, preferred: Consumption) -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        // SAFETY: Dropping the reactor waits for every receive to end.
        let register = |consumption| unsafe { ReceiveBuffers::register(&uring.ring, consumption) };
        let buffers = match register(preferred) {
            Err(error) if error.raw_os_error() == Some(libc::EINVAL) => {
                register(Consumption::Whole)
            }
            result => result,
        }?;
        Ok(Self {
            uring,
            transfers: Rc::default(),
            buffers,
            sockets: Slab::new(),
            unsettled: Vec::new(),
            bell,
            bell_is_polled: false,
            generation: 0,
            epoch: Epoch { reactor: NEXT.fetch_add(1, Ordering::Relaxed), count: 1 },
            keeper: None,
        })
    }

    /// From now on, a socket that is closed goes to `keeper` if it is from this host, has had no input
    /// since and has nothing to send. Its peer sees no end until the keeper lets go.
    pub fn hand_idle_sockets_to(&mut self, keeper: Sender<TcpStream>) {
        self.keeper = Some((keeper, self.epoch.count));
    }

    fn keeper_of(&self, id: SocketId) -> Option<&Sender<TcpStream>> {
        let ((keeper, since), socket) = (self.keeper.as_ref()?, &self.sockets[id.slot as usize]);
        let is_idle = socket.last_fed < *since
            && socket.sending.is_none()
            && socket.queued(Queue::Unread) + socket.queued(Queue::Unsent) == 0;
        // Elsewhere what has been sent may yet be lost, so the socket has to linger.
        let is_local =
            socket.stream.peer_addr().ok()?.ip() == socket.stream.local_addr().ok()?.ip();
        (is_idle && is_local).then_some(keeper)
    }

    /// Hands the kernel all that was asked for, then sleeps until a completion or `deadline`.
    pub(crate) fn submit(&mut self, deadline: Instant) {
        self.epoch.count += 1;
        self.buffers.recycle();
        self.settle_receives();
        // SAFETY: Dropping the reactor waits for every transfer to end.
        unsafe { self.transfers.borrow_mut().submit(&mut self.uring) };
        if !mem::replace(&mut self.bell_is_polled, true) {
            let poll = opcode::PollAdd::new(Fd(self.bell.as_fd().as_raw_fd()), libc::POLLIN as u32);
            // SAFETY: A poll points at no memory.
            unsafe { self.uring.push(poll.multi(true).build(), Token::Bell) };
        }
        self.uring.submit(deadline);
    }

    fn settle_receives(&mut self) {
        // Whoever asks first may take every buffer, so the one that has waited longest does.
        let sockets = &mut self.sockets;
        self.unsettled.retain(|&slot| sockets.contains(slot as usize));
        self.unsettled.sort_unstable_by_key(|&slot| (sockets[slot as usize].last_fed, slot));
        self.unsettled.dedup();
        for slot in self.unsettled.drain(..) {
            let socket = &mut sockets[slot as usize];
            match (socket.receive, socket.wants_input) {
                (Receive::Stopped, true) => {
                    socket.receive = Receive::InFlight;
                    let receive =
                        opcode::RecvMulti::new(Fd(socket.stream.as_raw_fd()), buffers::GROUP);
                    // SAFETY: The buffers outlive every receive, and the socket keeps its
                    // descriptor open while this one is in flight.
                    unsafe { self.uring.push(receive.build(), Token::Receive(slot)) };
                }
                (Receive::InFlight, false) => self.uring.cancel(Token::Receive(slot)),
                _ => {}
            }
        }
    }

    fn received(&mut self, slot: u32, completion: &cqueue::Entry, into: &mut Completions) {
        let range = self.buffers.claim(completion);
        let socket = &mut self.sockets[slot as usize];
        let id = SocketId { slot, generation: socket.generation };
        let goes_on = cqueue::more(completion.flags());
        if !goes_on {
            socket.receive = Receive::Stopped;
        }
        if socket.closed {
            return self.free_if_done(slot);
        }
        if !goes_on || !socket.wants_input {
            self.unsettled.push(slot);
        }
        let end = match -completion.result() {
            ..0 => {
                socket.last_fed = self.epoch.count;
                // Joined, two receives in a row leave no message cut in half between them.
                match into.inputs.last_mut() {
                    Some((last, Input::Bytes(span)))
                        if *last == id
                            && span.epoch == self.epoch
                            && span.range.end == range.start =>
                    {
                        span.range.end = range.end;
                    }
                    _ => into.inputs.push((id, Input::Bytes(Span { range, epoch: self.epoch }))),
                }
                return;
            }
            libc::ENOBUFS | libc::ECANCELED | libc::EINTR | libc::EAGAIN => return,
            0 => Ok(()),
            error => Err(io::Error::from_raw_os_error(error)),
        };
        socket.receive = Receive::Ended;
        into.inputs.push((id, Input::End(end)));
    }

    fn sent(&mut self, slot: u32, result: i32, into: &mut Completions) {
        let socket = &mut self.sockets[slot as usize];
        let Sending { parcel, .. } = socket.sending.take().expect("a send completes once");
        if socket.closed {
            return self.free_if_done(slot);
        }
        let written = match -result {
            ..=0 => Ok(result as usize),
            libc::EINTR | libc::EAGAIN => Ok(0),
            error => Err(io::Error::from_raw_os_error(error)),
        };
        let socket = SocketId { slot, generation: socket.generation };
        into.sent.push(Sent { socket, parcel, written });
    }

    fn free_if_done(&mut self, slot: u32) {
        let socket = &self.sockets[slot as usize];
        if socket.receive != Receive::InFlight && socket.sending.is_none() {
            self.sockets.remove(slot as usize);
        }
    }

    fn open(&mut self, id: SocketId) -> &mut Socket {
        let socket = &mut self.sockets[id.slot as usize];
        assert!(socket.generation == id.generation && !socket.closed, "used a closed socket");
        socket
    }

    /// Closes every socket, and waits until the kernel has let go of our memory.
    fn wind_down(&mut self) {
        let open = self.sockets.iter().filter(|(_, socket)| !socket.closed);
        let open = open
            .map(|(slot, socket)| SocketId { slot: slot as u32, generation: socket.generation });
        open.collect::<Vec<_>>().into_iter().for_each(|id| self.close(id));
        while !self.sockets.is_empty() || !self.transfers.borrow().is_empty() {
            self.submit(Instant::NEVER);
            self.reap(&mut Completions::default());
        }
    }
}

impl Sockets for Reactor {
    type Stream = TcpStream;

    fn adopt(&mut self, stream: TcpStream) -> SocketId {
        self.generation = self.generation.wrapping_add(1);
        let slot = self.sockets.insert(Socket {
            stream,
            generation: self.generation,
            receive: Receive::Stopped,
            wants_input: true,
            last_fed: 0,
            sending: None,
            closed: false,
        }) as u32;
        self.unsettled.push(slot);
        SocketId { slot, generation: self.generation }
    }

    fn reap(&mut self, into: &mut Completions) {
        while let Some((token, completion)) = self.uring.next_completion() {
            match token {
                Token::Receive(slot) => self.received(slot, &completion, into),
                Token::Send(slot) => self.sent(slot, completion.result(), into),
                Token::File(token) => {
                    let partial = self.uring.partial_submissions;
                    self.transfers.borrow_mut().complete(token, completion.result(), partial);
                }
                Token::Bell => self.bell_is_polled = cqueue::more(completion.flags()),
                Token::Other => {}
            }
        }
    }

    #[inline]
    fn bytes(&self, span: &Span) -> &[u8] {
        assert_eq!(span.epoch, self.epoch, "received bytes were kept past their turn");
        // SAFETY: By its epoch this reactor claimed the span, and has not recycled since.
        unsafe { self.buffers.bytes(span.range()) }
    }

    fn set_receiving(&mut self, id: SocketId, receiving: bool) {
        if mem::replace(&mut self.open(id).wants_input, receiving) != receiving {
            self.unsettled.push(id.slot);
        }
    }

    fn send(&mut self, id: SocketId, parcel: Parcel) {
        let socket = self.open(id);
        assert!(socket.sending.is_none(), "two sends in flight could change places");
        let fd = Fd(socket.stream.as_raw_fd());
        let mut slices = parcel.slices();
        let (entry, _vectored) = if slices.len() == 1
            && let Some(bytes) = slices.next()
        {
            let send = opcode::Send::new(fd, bytes.as_ptr(), bytes.len() as u32);
            (send.flags(libc::MSG_NOSIGNAL).build(), None)
        } else {
            let mut iovecs: Vec<_> = slices
                .by_ref()
                .map(|bytes| libc::iovec { iov_base: bytes.as_ptr() as _, iov_len: bytes.len() })
                .collect();
            // SAFETY: All zeroes is a message header with nothing in it.
            let mut header: Box<libc::msghdr> = Box::new(unsafe { mem::zeroed() });
            (header.msg_iov, header.msg_iovlen) = (iovecs.as_mut_ptr(), iovecs.len() as _);
            let send = opcode::SendMsg::new(fd, &*header).flags(libc::MSG_NOSIGNAL as u32);
            (send.build(), Some((header, iovecs)))
        };
        drop(slices);
        socket.sending = Some(Sending { parcel, _vectored });
        // SAFETY: All that the entry points at is on the heap and owned by `sending`, which stays
        // until the completion, even if the socket is closed or the reactor dropped.
        unsafe { self.uring.push(entry, Token::Send(id.slot)) };
    }

    fn limit_unsent(&mut self, id: SocketId, bytes: usize) {
        // If this fails, the socket only holds more than we would like.
        let _ = SockRef::from(&self.open(id).stream).set_tcp_notsent_lowat(bytes as u32);
    }

    fn finish(&mut self, id: SocketId) -> usize {
        if self.keeper_of(id).is_some() {
            return 0;
        }
        let socket = self.open(id);
        match socket.stream.shutdown(Shutdown::Write) {
            // The end of the stream counts as a byte.
            Ok(()) => socket.queued(Queue::Unacknowledged).saturating_sub(1),
            // The connection is over, so nothing more will be acknowledged.
            Err(_) => 0,
        }
    }

    fn close(&mut self, id: SocketId) {
        let keeper = self.keeper_of(id).cloned();
        let socket = self.open(id);
        (socket.closed, socket.wants_input) = (true, false);
        let is_kept = keeper.and_then(|it| it.send(socket.stream.try_clone().ok()?).ok()).is_some();
        // This ends whatever is in flight. It fails only if a reset has done that already.
        let _ = socket.stream.shutdown(if is_kept { Shutdown::Read } else { Shutdown::Both });
        // But a multishot receive that is woken for data at the same time may take only that.
        self.unsettled.push(id.slot);
        self.free_if_done(id.slot);
    }
}

impl Drop for Reactor {
    fn drop(&mut self) {
        // Unwinding from here would free memory that the kernel still reads and writes.
        if catch_unwind(AssertUnwindSafe(|| self.wind_down())).is_err() {
            process::abort();
        }
    }
}

#[cfg(test)]
mod tests;
