//! A slow password check holds up nobody else.

use super::*;
use crate::support::{Kind, on_each};

/// Its cost is so high that no comparison ends within a test.
const ENDLESS: &str = "$2a$24$abcdefghijklmnopqrstuuabcdefghijklmnopqrstuvwxyz0123.";

#[test]
fn clients_and_logins_go_on_during_a_comparison() {
    let config = format!(
        "authorization {{ timeout: 600, users: [
            {{user: slow, password: '{ENDLESS}'}}
            {{user: ann, password: a}}
            {{user: bob, password: '{}'}}
        ] }}",
        bcrypt("b")
    );
    on_each([Kind::NatsServer, Kind::Midge(1), Kind::Midge(3)], &config, |server| {
        let mut reader = server.client_with(user("ann", "a"));
        reader.send("SUB news 1\r\n").sync();
        let _waiting = [(); 3].map(|()| offer(server.dial(), user("slow", "guess")));
        for login in [user("ann", "a"), user("bob", "b"), user("ann", "a")] {
            server.client_with(login).publish("news", "hi");
            reader.expect("MSG news 1 2\r\nhi\r\n");
        }
        expect_refusal(server, user("bob", "wrong"));
        server.expect_log(r#"authentication error - User "bob""#);
        assert!(!server.log().contains(r#"User "slow""#), "the comparison has ended");
    });
}

#[test]
fn guesses_that_find_no_free_worker_time_out() {
    let config = format!("authorization {{ user: slow, password: '{ENDLESS}', timeout: 1 }}");
    on_each([Kind::Midge(1)], &config, |server| {
        // There are four workers at most.
        let mut guesses =
            ["1", "2", "3", "4", "5"].map(|it| offer(server.dial(), user("slow", it)));
        guesses[4].expect_error("Authentication Timeout").expect_close();
    });
}
