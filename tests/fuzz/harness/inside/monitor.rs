//! Serves HTTP from bytes.

use jiff::Timestamp;

use super::http::{Need, Session};
use super::{Observer, routes};

/// Whatever is asked, each answer has the length that it states.
pub fn serve(observer: &Observer, input: &[u8]) {
    let (mut session, mut pieces) = (Session::default(), input.chunks(23));
    loop {
        match session.need() {
            Need::Input(_) => match pieces.next() {
                Some(piece) => session.receive(piece),
                None => return,
            },
            Need::Answer => {
                session.answer(Timestamp::UNIX_EPOCH, |it| routes::respond(observer, it))
            }
            Need::Send => {
                let answer = String::from_utf8(session.take_output()).unwrap();
                let (head, body) = answer.split_once("\r\n\r\n").unwrap();
                let stated = format!("Content-Length: {}", body.len());
                assert!(body.is_empty() || head.lines().any(|line| line == stated), "{head}");
            }
            Need::Close => return,
        }
    }
}
