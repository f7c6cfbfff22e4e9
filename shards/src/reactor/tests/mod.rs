mod strain;

use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use super::*;
use crate::{ChunkPool, Output};

const MODES: [Consumption; 2] = [Consumption::Incremental, Consumption::Whole];

fn reactor(consumption: Consumption) -> Reactor {
    Reactor::new(Bell::new().unwrap(), consumption).unwrap()
}

fn connect(reactor: &mut Reactor) -> (SocketId, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (reactor.adopt(listener.accept().unwrap().0), client)
}

fn turn(reactor: &mut Reactor) -> Completions {
    let mut completions = Completions::default();
    reactor.submit(Instant::now() + Duration::from_millis(20));
    reactor.reap(&mut completions);
    completions
}

fn pattern(length: usize) -> Vec<u8> {
    (0..length).map(|index| (index % 251) as u8).collect()
}

#[test]
fn input_many_times_the_pool_arrives_whole_through_pauses() {
    for mode in MODES {
        let mut reactor = reactor(mode);
        let (socket, mut client) = connect(&mut reactor);
        let writer = thread::spawn(move || client.write_all(&pattern(10 << 20)).unwrap());
        let (mut received, mut ended) = (Vec::new(), false);
        for round in 0.. {
            reactor.set_receiving(socket, round % 4 != 3);
            for (_, input) in turn(&mut reactor).inputs {
                match input {
                    Input::Bytes(span) => received.extend_from_slice(reactor.bytes(&span)),
                    Input::End(result) => ended = result.is_ok(),
                }
            }
            if ended {
                break;
            }
        }
        writer.join().unwrap();
        assert!(received == pattern(10 << 20), "{mode:?}");
    }
}

#[test]
fn more_sockets_than_buffers_are_all_heard() {
    for mode in MODES {
        let mut reactor = reactor(mode);
        let mut clients: Vec<_> = (0..300).map(|_| connect(&mut reactor).1).collect();
        clients.iter_mut().for_each(|client| client.write_all(b"x").unwrap());
        let heard = (0..20).map(|_| turn(&mut reactor).inputs.len());
        assert_eq!(heard.sum::<usize>(), 300, "{mode:?}");
    }
}

#[test]
fn short_sends_add_up_to_the_whole() {
    let mut reactor = reactor(Consumption::Incremental);
    let (socket, mut client) = connect(&mut reactor);
    let reader = thread::spawn(move || {
        let mut bytes = Vec::new();
        client.read_to_end(&mut bytes).map(|_| bytes).unwrap()
    });
    let (mut output, mut pool) = (Output::default(), ChunkPool::default());
    output.append(&mut pool, &pattern(20 << 20));
    while output.pending() > 0 {
        if let Some(parcel) = output.take_parcel(&mut pool) {
            reactor.send(socket, parcel);
        }
        for sent in turn(&mut reactor).sent {
            output.settle(&mut pool, sent.parcel, sent.written.unwrap());
        }
    }
    reactor.close(socket);
    assert!(reader.join().unwrap() == pattern(20 << 20));
}

#[test]
fn only_an_idle_socket_stays_open_for_its_keeper() {
    for mode in MODES {
        let (mut reactor, (keeper, kept)) = (reactor(mode), crossbeam_channel::unbounded());
        let [mut idle, mut heard, mut unread] = [(); 3].map(|()| connect(&mut reactor));
        idle.1.write_all(b"before").unwrap();
        while turn(&mut reactor).inputs.is_empty() {}
        reactor.set_receiving(unread.0, false);
        turn(&mut reactor);
        reactor.hand_idle_sockets_to(keeper);
        [&mut unread, &mut heard].iter_mut().for_each(|it| it.1.write_all(b"since").unwrap());
        while turn(&mut reactor).inputs.is_empty() {}
        for socket in [idle.0, heard.0, unread.0] {
            assert_eq!(reactor.finish(socket), 0);
            reactor.close(socket);
        }
        drop(reactor);

        assert_eq!((kept.len(), heard.1.read(&mut [0]).unwrap()), (1, 0), "{mode:?}");
        idle.1.set_nonblocking(true).unwrap();
        assert_eq!(idle.1.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock);
        drop(kept);
        idle.1.set_nonblocking(false).unwrap();
        assert_eq!(idle.1.read(&mut [0]).unwrap(), 0);
    }
}

#[test]
fn closing_frees_a_socket_whose_send_is_stuck() {
    let mut reactor = reactor(Consumption::Incremental);
    let (socket, _never_reads) = connect(&mut reactor);
    let (mut output, mut pool) = (Output::default(), ChunkPool::default());
    output.append(&mut pool, &vec![0; 64 << 20]);
    while let Some(parcel) = output.take_parcel(&mut pool) {
        reactor.send(socket, parcel);
        for sent in turn(&mut reactor).sent {
            output.settle(&mut pool, sent.parcel, sent.written.unwrap());
        }
    }
    reactor.close(socket);
    for _ in 0..3 {
        let completions = turn(&mut reactor);
        assert!(completions.sent.is_empty() && completions.inputs.is_empty());
    }
    assert!(reactor.sockets.is_empty());
}

#[test]
fn the_bell_ends_every_sleep() {
    let bell = Bell::new().unwrap();
    let mut reactor = Reactor::new(bell.clone(), Consumption::Incremental).unwrap();
    for _ in 0..100 {
        let bell = bell.clone();
        let ringer = thread::spawn(move || bell.ring());
        while !reactor.uring.has_completions() {
            reactor.submit(Instant::NEVER);
        }
        ringer.join().unwrap();
        reactor.reap(&mut Completions::default());
    }
}
