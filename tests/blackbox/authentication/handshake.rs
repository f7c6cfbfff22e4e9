//! What may come before, with and after a CONNECT.

use super::*;
use crate::support::{Kind, on_each, on_every_server};

const TWO_ACCOUNTS: &str = "
    authorization { timeout: 60 }
    accounts {
        A { users: [{user: ann, password: a}] }
        B { users: [{user: bob, password: b}] }
    }";

#[test]
fn silence_times_out_and_a_login_does_not() {
    on_every_server("authorization { token: t0ken, timeout: 3 }", |server| {
        let mut prompt = server.client_with(json!({"auth_token": "t0ken"}));
        let (mut silent, mut halting) = (server.dial(), server.dial());
        halting.send(r#"CONNECT {"auth_token":"t0"#);
        silent.expect_error("Authentication Timeout").expect_close();
        halting.expect_error("Authentication Timeout").expect_close();
        prompt.sync();
    });
}

#[test]
fn nothing_comes_before_connect() {
    on_every_server(TWO_ACCOUNTS, |server| {
        for early in [
            "PING\r\n",
            "PONG\r\n",
            "SUB > 1\r\n",
            "UNSUB 1\r\n",
            "PUB a 1\r\nx\r\n",
            "HPUB a 12 12\r\nNATS/1.0\r\n\r\n\r\n",
            "INFO {}\r\n",
            // It is refused before its payload is held.
            "PUB a 1000000\r\n",
        ] {
            eprintln!("sending {early:?}");
            server.dial().send(early).expect_error(VIOLATION).expect_close();
        }
    });
}

#[test]
fn what_follows_a_connect_waits_for_its_verdict() {
    let config =
        format!("authorization {{ user: ann, password: '{}', {PATIENT} }}", bcrypt("s3cret"));
    on_every_server(&config, |server| {
        let mut reader = server.client_with(user("ann", "s3cret"));
        reader.send("SUB news 1\r\n").sync();
        let burst = |password| {
            let connect = json!({"user": "ann", "pass": password, "verbose": true});
            format!("CONNECT {connect}\r\nPUB news 6\r\n{password}\r\nPING\r\n")
        };
        server.dial().send(burst("wrong!")).expect_error(VIOLATION).expect_close();
        server.dial().send(burst("s3cret")).expect("+OK\r\n+OK\r\nPONG\r\n");
        reader.expect("MSG news 1 6\r\ns3cret\r\n").sync();
    });
}

#[test]
fn a_second_connect_is_checked_like_the_first() {
    on_every_server(TWO_ACCOUNTS, |server| {
        for offered in [user("ann", "wrong"), user("bob", "a"), json!({"user": "bob"})] {
            let client = server.client_with(user("ann", "a"));
            offer(client, offered).expect_error(VIOLATION).expect_close();
        }
    });
}

#[test]
fn a_second_connect_takes_no_subscription_to_another_account() {
    on_each([Kind::NatsServer, Kind::Midge(4)], TWO_ACCOUNTS, |server| {
        let mut mover = server.client_with(user("ann", "a"));
        mover.send("SUB news 1\r\n").sync();
        let mut mover = mover.connect(user("bob", "b"));
        mover.send("SUB done 2\r\n").sync();
        server.client_with(user("ann", "a")).publish("news", "A").publish("done", "A").sync();
        server.client_with(user("bob", "b")).publish("news", "B").publish("done", "B").sync();
        mover.expect("MSG done 2 1\r\nB\r\n").sync();
    });
}

#[test]
fn a_second_connect_without_credentials_keeps_the_login() {
    on_every_server(&format!("{TWO_ACCOUNTS}\nno_auth_user: bob"), |server| {
        let [mut writer, mut reader] = [(); 2].map(|()| server.client_with(user("ann", "a")));
        reader.send("SUB news 1\r\n").sync();
        writer.send("CONNECT {\"name\":\"again\"}\r\n").publish("news", "A");
        reader.expect("MSG news 1 1\r\nA\r\n");
    });
}
