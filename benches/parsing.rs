use divan::counter::ItemsCount;
use divan::{Bencher, black_box};

use crate::protocol::{Flow, Handler, Message, Op, Reader, Syntax};

const MESSAGES: usize = 1000;

struct Sink(Syntax);

impl Handler for Sink {
    fn syntax(&self) -> &Syntax {
        &self.0
    }

    fn publish(&mut self, message: &Message) -> Flow {
        black_box(message);
        Flow::Continue
    }

    fn handle(&mut self, op: Op) -> Flow {
        black_box(op);
        Flow::Continue
    }
}

#[divan::bench(args = ["PUB orders.new 16", "PUB orders.new _INBOX.0123456789.1 16", "HPUB orders.new 12 16"])]
fn read(bencher: Bencher, line: &str) {
    let input = format!("{line}\r\nNATS/1.0\r\n\r\nbody\r\n").repeat(MESSAGES);
    let mut sink = Sink(Syntax { max_control_line: 4096, max_payload: 1 << 20, headers: true });
    bencher
        .counter(ItemsCount::new(MESSAGES))
        .bench_local(|| Reader::default().read(black_box(input.as_bytes()), &mut sink).unwrap());
}

#[divan::bench(args = [16, 128, 4096])]
fn write_frame(bencher: Bencher, size: usize) {
    let body = vec![0; size];
    let message = Message { subject: b"orders.new", body: &body, ..Message::default() };
    let mut room = vec![0; message.frame_len_max(b"1")];
    bencher.bench_local(|| black_box(&message).write_frame(black_box(b"1"), black_box(&mut room)));
}
