//! Reloads under load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Instant;

use super::{BOTH, log_in, reload};
use crate::support::{Connection, PATIENCE, number_in, numbered, on_each};

const BATCH: usize = 50;

/// All but the users in use, and the import between them, depends on `round`.
fn config(round: usize) -> String {
    format!(
        r#"max_payload: {}
        accounts {{
          N{round} {{ users: [{{ user: n{round} }}] }}
          A {{ users: [{{ user: writer, permissions {{ publish: ["a.*", "p{round}"] }} }}]
               exports: [{{ stream: "a.*" }}], mappings {{ m{round}: x }} }}
          B {{ users: [{{ user: reader, permissions {{ subscribe {{ deny: "*.d{round}" }} }} }}]
               imports: [{{ stream {{ account: A, subject: "a.*" }} }}] }}
        }}"#,
        1000 + round
    )
}

/// Passes batches until `done`, and once more after that.
fn pump(subject: &str, writer: &mut Connection, reader: &mut Connection, done: &AtomicBool) {
    let start = Instant::now();
    for first in (0..).step_by(BATCH) {
        let is_last = done.load(Relaxed) || start.elapsed() > PATIENCE;
        (first..first + BATCH).for_each(|number| _ = writer.publish(subject, numbered(number, 64)));
        (first..first + BATCH).for_each(|number| assert_eq!(number_in(&reader.message()), number));
        if is_last {
            break;
        }
    }
    writer.sync();
    reader.sync();
}

#[test]
fn no_message_is_lost_repeated_or_reordered_on_any_shard() {
    on_each(BOTH, &config(0), |server| {
        let mut pairs = [(); 3].map(|()| log_in(server, ["writer", "reader"]));
        let done = &AtomicBool::new(false);
        thread::scope(|scope| {
            for (index, [writer, reader]) in pairs.iter_mut().enumerate() {
                let queue = if index == 0 { "q" } else { "" };
                reader.send(format!("SUB *.{index} {queue} 1\r\n")).sync();
                scope.spawn(move || pump(&format!("a.{index}"), writer, reader, done));
            }
            for round in 1..=20 {
                reload(server, &config(round));
                log_in(server, [&format!("n{round}")]);
            }
            done.store(true, Relaxed);
        });
    });
}
