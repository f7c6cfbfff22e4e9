//! Messages over TLS. Each client of midge is on another shard than the one before.

use std::io::{Read, Write};

use super::*;
use crate::support::{
    KIB, MIB, Process, assert_contains, isolated, number_in, numbered, pattern, tool,
};

#[test]
fn messages_of_every_size_arrive_whole() {
    on_both(&block(""), |server| {
        let mut readers = in_each_version().map(|dialler| dialler.client(server));
        readers.iter_mut().for_each(|reader| _ = reader.send("SUB a 1\r\n").sync());
        for mut writer in in_each_version().map(|dialler| dialler.client(server)) {
            for size in [0, 1, KIB, 16 * KIB - 20, 16 * KIB, 64 * KIB + 1, MIB] {
                writer.publish("a", pattern(size));
                for reader in &mut readers {
                    assert!(reader.message().payload == pattern(size), "{size} bytes");
                }
            }
        }
    });
}

#[test]
fn a_backlog_waits_for_its_reader_in_order() {
    on_both(&(block("") + "write_deadline: '1h'"), |server| {
        let [mut writer, mut late] = [(); 2].map(|()| dialler().client(server));
        late.send("SUB a 1\r\n").sync();
        let payload = |number| numbered(number, if number % 100 == 0 { 256 * KIB } else { 200 });
        (0..5000).for_each(|number| _ = writer.publish("a", payload(number)));
        writer.sync();
        (0..5000).for_each(|number| assert!(late.message().payload == payload(number)));
        late.sync();
    });
}

#[test]
fn a_subscriber_that_never_reads_is_cut_off() {
    for limits in ["max_pending: 2MB, write_deadline: '1h'", "write_deadline: '500ms'"] {
        on_both(&(block("") + limits), |server| {
            let mut clients = [(); 3].map(|()| dialler().client(server));
            let [writer, reader, stuck] = &mut clients;
            stuck.send("SUB a 1\r\n").sync();
            reader.send("SUB a 1\r\n").sync();
            for number in 0..256 {
                writer.publish("a", numbered(number, 64 * KIB));
                assert_eq!(number_in(&reader.message()), number);
            }
            let line = server.expect_log("Slow Consumer Detected");
            assert_contains(&line, &format!("cid:{}", stuck.info["client_id"]));
            reader.sync();
        });
    }
}

#[test]
fn a_publish_just_before_the_close_is_delivered() {
    on_both(&block(""), |server| {
        let mut reader = dialler().client(server);
        reader.send("SUB a 1\r\n").sync();
        for notifies in [true, false] {
            let (mut stream, _) = dialler().open(server).unwrap();
            let last = b"CONNECT {\"verbose\":false}\r\nPUB a 2\r\nhi\r\n";
            stream.conn.writer().write_all(last).unwrap();
            if notifies {
                stream.conn.send_close_notify();
            }
            stream.flush().unwrap();
            if !notifies {
                stream.sock.shutdown(std::net::Shutdown::Write).unwrap();
            }
            reader.expect("MSG a 1 2\r\nhi\r\n");
            server.expect_count("connections", 1);
        }
    });
}

#[test]
fn a_fatal_error_is_encrypted_and_followed_by_close_notify() {
    on_both(&block(""), |server| {
        let (mut stream, _) = dialler().open(server).unwrap();
        stream.write_all(b"NONSENSE\r\n").unwrap();
        let mut words = String::new();
        stream.read_to_string(&mut words).expect("a clean close");
        assert_eq!(words, "-ERR 'Unknown Protocol Operation'\r\n");
    });
}

#[test]
fn a_damaged_record_ends_only_its_own_connection() {
    on_both(&block(""), |server| {
        let mut reader = dialler().client(server);
        reader.send("SUB a 1\r\n").sync();
        let (mut stream, _) = dialler().open(server).unwrap();
        stream.write_all(b"CONNECT {}\r\n").unwrap();
        stream.read_exact(&mut [0; "+OK\r\n".len()]).unwrap();
        stream
            .sock
            .write_all(b"\x17\x03\x03\x00\x20PUB a 21\r\nin the clear, forged!\r\n")
            .unwrap();
        let error = stream.read(&mut [0]).unwrap_err();
        assert_contains(&error.to_string(), "BadRecordMac");
        server.expect_count("connections", 1);
        reader.sync();
    });
}

#[test]
fn the_nats_command_is_admitted_only_with_its_certificate() {
    for (settings, flag) in [("", ""), ("handshake_first: true", "--tlsfirst")] {
        for kind in BOTH {
            let launch = launch(kind, &block(&format!("{VERIFY}\n{settings}")));
            let server = with_pair(launch, "ann", &CA.v1("ann", |_| {})).start();
            let nats = |identity: &str| {
                let url = format!("tls://{}", server.address);
                let args =
                    format!("-s {url} --timeout=60s --tlsca ca.pem {flag} {identity} pub a hi");
                let mut command = isolated(tool("nats"), &server.path(""));
                command.args(args.split_whitespace());
                Process::spawn(&mut command).wait()
            };
            let output = nats("--tlscert ann.pem --tlskey ann.key").expect_success().output;
            assert_contains(&output, "Published 2 bytes");
            nats("").expect_failure(&[]);
            server.expect_log("TLS handshake error");
        }
    }
}
