//! Many operations, in batches of one size however many there are, so that a server's cost for each
//! can be compared between a small run and a large one.

use anyhow::{Result, ensure};

use super::{Connection, Nothing, Parsed, Verify};

const BATCH: usize = 100;

impl Connection {
    /// Sends frames that bring no answer.
    pub fn send_all(&mut self, mut frames: impl Iterator<Item = String>) -> Result<()> {
        loop {
            let batch: String = frames.by_ref().take(10 * BATCH).collect();
            if batch.is_empty() {
                return Ok(());
            }
            self.send(batch.as_bytes())?;
            self.settle(&mut Nothing)?;
        }
    }

    /// Sends frames that each bring one message, and shows those to `check`.
    pub fn exchange(
        &mut self,
        mut frames: impl Iterator<Item = String>,
        mut check: impl FnMut(&Parsed) -> Result<()>,
    ) -> Result<()> {
        loop {
            let batch: Vec<_> = frames.by_ref().take(BATCH).collect();
            if batch.is_empty() {
                return Ok(());
            }
            self.send(batch.concat().as_bytes())?;
            self.take(batch.len(), &mut check)?;
        }
    }

    /// Waits for exactly so many messages.
    pub fn take(&mut self, count: usize, check: impl FnMut(&Parsed) -> Result<()>) -> Result<()> {
        let mut each = Each { left: count, check };
        while let before @ 1.. = each.left {
            self.receive_until("message", &mut each, |_, it| it.left < before)?;
        }
        Ok(())
    }

    /// Each request is a subject and a payload. Each answer must hold `expected`.
    pub fn request_all(
        &mut self,
        requests: impl IntoIterator<Item = (String, String)>,
        expected: &str,
    ) -> Result<()> {
        self.subscribe(["_INBOX.bulk bulk"])?;
        let frames = requests.into_iter().map(|(subject, payload)| {
            format!("PUB {subject} _INBOX.bulk {}\r\n{payload}\r\n", payload.len())
        });
        self.exchange(frames, |answer| {
            let text = str::from_utf8(answer.payload)?;
            ensure!(text.contains(expected) && !text.contains("\"error\""), "{answer} came back");
            Ok(())
        })?;
        self.send(b"UNSUB bulk\r\n")
    }
}

struct Each<F> {
    left: usize,
    check: F,
}

impl<F: FnMut(&Parsed) -> Result<()>> Verify for Each<F> {
    fn verify(&mut self, input: &[u8]) -> Result<usize> {
        let Some(message) = Parsed::first_of(input)? else { return Ok(0) };
        ensure!(self.left > 0, "{message} is one too many");
        self.left -= 1;
        (self.check)(&message).map(|()| message.length)
    }
}
