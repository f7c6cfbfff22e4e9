//! What a roomy ring and a quiet machine seldom bring about.

use std::io::ErrorKind;

use fastrand::Rng;

use super::*;
use crate::interruptions::interrupted;

/// With the least room that a link fits in.
fn cramped(bell: Bell, consumption: Consumption) -> Reactor {
    Reactor::on(Uring::with_room(2, 4).unwrap(), bell, consumption).unwrap()
}

fn parcel_of(bytes: &[u8]) -> Parcel {
    let (mut output, mut pool) = (Output::default(), ChunkPool::default());
    output.append(&mut pool, bytes);
    output.take_parcel(&mut pool).unwrap()
}

fn push_nothing(reactor: &mut Reactor) {
    // SAFETY: It points at no memory.
    unsafe { reactor.uring.push(opcode::Nop::new().build(), Token::Other) };
}

/// Leaves a send waiting for a peer that does not read.
fn jam(reactor: &mut Reactor, socket: SocketId) {
    loop {
        reactor.send(socket, parcel_of(&[7; 1 << 18]));
        if turn(reactor).sent.is_empty() {
            return;
        }
    }
}

/// A client that expects back what it says, and the server's end of it.
struct Echo {
    socket: SocketId,
    output: Output,
    client: TcpStream,
    words: Vec<u8>,
    said: usize,
    heard: usize,
}

impl Echo {
    fn new(reactor: &mut Reactor, random: &mut Rng) -> Self {
        let (socket, client) = connect(reactor);
        SockRef::from(&reactor.open(socket).stream).set_send_buffer_size(16 << 10).unwrap();
        reactor.open(socket).stream.set_nodelay(true).unwrap();
        client.set_nodelay(true).unwrap();
        client.set_nonblocking(true).unwrap();
        let mut words = vec![0; (16 * reactor.buffers.buffer_size()).min(1 << 19)];
        random.fill(&mut words);
        Self { socket, output: Output::default(), client, words, said: 0, heard: 0 }
    }

    fn converse(&mut self, random: &mut Rng) {
        let count = |result: io::Result<usize>| match result {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            result => result.unwrap(),
        };
        let rest = &self.words[self.said..];
        self.said += count(self.client.write(&rest[..rest.len().min(1 << random.u32(..18))]));
        let mut bytes = vec![0; 1 << 17];
        let length = count(self.client.read(&mut bytes));
        assert!(self.words[self.heard..].starts_with(&bytes[..length]), "it heard another's bytes");
        self.heard += length;
    }
}

#[derive(Debug, Default)]
struct Strains {
    overflows: u32,
    short_sends: u32,
    receives_stopped: u32,
    replacements: u32,
}

/// Echoes for clients that are paused, and replaced with operations in flight, at random.
fn echo(reactor: &mut Reactor, clients: usize) -> Strains {
    let (mut random, mut pool, mut seen) =
        (Rng::with_seed(1), ChunkPool::default(), Strains::default());
    let mut echoes = Vec::from_iter((0..clients).map(|_| Echo::new(reactor, &mut random)));
    let deadline = Instant::now() + Duration::from_secs(120);
    while echoes.iter().any(|echo| echo.heard < echo.words.len()) {
        assert!(Instant::now() < deadline, "some client is never served");
        for echo in &mut echoes {
            echo.converse(&mut random);
            reactor.set_receiving(echo.socket, random.u8(..8) > 0);
            if let Some(parcel) = echo.output.take_parcel(&mut pool) {
                reactor.send(echo.socket, parcel);
            }
            if seen.replacements < 20 && random.u8(..32) == 0 {
                reactor.close(echo.socket);
                *echo = Echo::new(reactor, &mut random);
                seen.replacements += 1;
            }
        }
        let Completions { sent, inputs } = turn(reactor);
        seen.overflows += u32::from(reactor.uring.ring.submission().cq_overflow());
        let place = |echoes: &[Echo], socket| {
            echoes.iter().position(|echo| echo.socket == socket).expect("it is open")
        };
        for Sent { socket, parcel, written } in sent {
            let (written, place) = (written.unwrap(), place(&echoes, socket));
            seen.short_sends += u32::from(written < parcel.slices().map(<[u8]>::len).sum());
            echoes[place].output.settle(&mut pool, parcel, written);
        }
        for (socket, input) in inputs {
            let (Input::Bytes(span), place) = (input, place(&echoes, socket)) else {
                panic!("no client has left");
            };
            echoes[place].output.append(&mut pool, reactor.bytes(&span));
            let socket = reactor.open(socket);
            seen.receives_stopped +=
                u32::from(socket.wants_input && socket.receive == Receive::Stopped);
        }
    }
    seen
}

/// Incremental buffers rest on this most: a completion does not say where in one its bytes are.
#[test]
fn overflowing_rings_mix_up_no_bytes() {
    for mode in MODES {
        let mut reactor = cramped(Bell::new().unwrap(), mode);
        let seen = echo(&mut reactor, 16);
        let Strains { overflows, short_sends, receives_stopped, replacements } = seen;
        assert!(overflows.min(receives_stopped).min(replacements) > 0, "{mode:?}: {seen:?}");
        // A few small buffers, which is all that an older kernel has, are too little to fill a socket.
        assert!(short_sends > 0 || reactor.buffers.buffer_size() <= 4096, "{seen:?}");
    }
}

#[test]
fn signals_lose_no_bytes() {
    let mut reactor = reactor(Consumption::Incremental);
    interrupted(|| {
        echo(&mut reactor, 4);
        while reactor.uring.has_completions() {
            reactor.reap(&mut Completions::default());
        }
        // Nothing else would end this sleep.
        reactor.submit(Instant::NEVER);
    });
}

#[test]
fn a_new_socket_gets_nothing_that_was_meant_for_the_last_in_its_place() {
    let mut reactor = reactor(Consumption::Incremental);
    for round in 0..4 {
        let (old, mut old_client) = connect(&mut reactor);
        reactor.submit(Instant::ZERO);
        old_client.write_all(b"old").unwrap();
        reactor.set_receiving(old, round & 1 == 0);
        reactor.send(old, parcel_of(b"old"));
        reactor.close(old);
        while round & 2 == 0 && !reactor.sockets.is_empty() {
            turn(&mut reactor);
        }

        let (new, mut client) = connect(&mut reactor);
        assert_eq!(new.slot == old.slot, round & 2 == 0);
        client.write_all(b"new").unwrap();
        let (socket, input) = (0..).find_map(|_| turn(&mut reactor).inputs.pop()).unwrap();
        assert!(matches!(input, Input::Bytes(span) if reactor.bytes(&span) == b"new"));
        assert_eq!(socket, new);
        reactor.close(new);
        assert_eq!(client.read(&mut [0; 3]).unwrap(), 0);
        while !reactor.sockets.is_empty() {
            assert!(turn(&mut reactor).sent.is_empty());
        }
    }
}

/// Its FIN waits behind the output, so the peer does nothing that could wake the receive again.
#[test]
fn closing_frees_a_socket_whose_input_comes_at_the_same_time() {
    for mode in MODES {
        let mut reactor = reactor(mode);
        let (socket, mut client) = connect(&mut reactor);
        jam(&mut reactor, socket);
        client.write_all(b"x").unwrap();
        reactor.close(socket);
        for _ in 0..3 {
            assert!(turn(&mut reactor).inputs.is_empty());
        }
        assert!(reactor.sockets.is_empty(), "{mode:?}");
    }
}

#[test]
fn a_reset_ends_the_receive_and_the_send() {
    let mut reactor = reactor(Consumption::Incremental);
    let (socket, client) = connect(&mut reactor);
    jam(&mut reactor, socket);
    drop(client);
    let (mut has_ended, mut has_failed) = (false, false);
    while !(has_ended && has_failed) {
        let Completions { sent, inputs } = turn(&mut reactor);
        has_ended |= matches!(inputs[..], [(_, Input::End(_))]);
        for Sent { parcel, written, .. } in sent {
            match written {
                Ok(_) => reactor.send(socket, parcel),
                Err(_) => has_failed = true,
            }
        }
    }
}

#[test]
fn a_reactor_is_dropped_with_operations_in_flight() {
    let mut reactor = cramped(Bell::new().unwrap(), Consumption::Incremental);
    let (stuck, mut client) = connect(&mut reactor);
    jam(&mut reactor, stuck);
    let idle = Vec::from_iter((0..8).map(|_| connect(&mut reactor)));
    reactor.submit(Instant::ZERO);
    drop(reactor);

    let mut bytes = Vec::new();
    client.read_to_end(&mut bytes).unwrap();
    assert!(bytes.iter().all(|&byte| byte == 7));
    for (_, mut client) in idle {
        assert_eq!(client.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn the_bell_is_heard_after_an_overflow_has_ended_its_poll() {
    let bell = Bell::new().unwrap();
    let mut reactor = cramped(bell.clone(), Consumption::Incremental);
    (0..8).for_each(|_| push_nothing(&mut reactor));
    reactor.submit(Instant::ZERO);
    bell.ring();
    while reactor.uring.has_completions() {
        reactor.reap(&mut Completions::default());
    }
    assert!(!reactor.bell_is_polled);
    for _ in 0..3 {
        bell.ring();
        reactor.submit(Instant::NEVER);
        assert!(reactor.uring.has_completions());
        reactor.reap(&mut Completions::default());
    }
}

#[test]
fn a_full_submission_queue_does_not_cut_a_link() {
    let mut reactor = cramped(Bell::new().unwrap(), Consumption::Whole);
    push_nothing(&mut reactor);
    let failing = opcode::Read::new(Fd(-1), std::ptr::null_mut(), 0).build();
    let linked = opcode::Nop::new().build();
    // SAFETY: Neither points at any memory.
    unsafe { reactor.uring.push_linked((failing, Token::File(0)), (linked, Token::File(1))) };
    let mut results = Vec::new();
    while results.len() < 3 {
        reactor.uring.submit(Instant::NEVER);
        results.extend(reactor.uring.next_completion().map(|(_, it)| -it.result()));
    }
    assert_eq!(results, [0, libc::EBADF, libc::ECANCELED]);
}

#[test]
fn bytes_are_read_only_from_their_own_reactor_and_in_their_own_turn() {
    let [mut own, mut other] = MODES.map(reactor);
    let (_, mut client) = connect(&mut own);
    client.write_all(b"x").unwrap();
    let input = (0..).find_map(|_| turn(&mut own).inputs.pop());
    let Some((_, Input::Bytes(span))) = input else { panic!("the client has not left") };
    let reads = |reactor: &Reactor| catch_unwind(AssertUnwindSafe(|| reactor.bytes(&span)[0])).ok();
    other.epoch.count = own.epoch.count;
    assert_eq!((reads(&own), reads(&other)), (Some(b'x'), None));
    own.submit(Instant::ZERO);
    assert_eq!(reads(&own), None);
}
