//! Takes the payload out of frames, however the network has split them.

use std::mem;

use smallvec::SmallVec;

use super::deflate::Inflation;
use super::frame::{CONTROL_MAX, Header, Opcode};
use super::outgoing::Outgoing;
use super::{Close, Role, Terms};

/// Compressed input is taken in bites, of this size at most.
const BITE: usize = 512;
/// A byte inflates to about a thousand at worst. So a bite overshoots by twice the room at most.
const ROOM_PER_BYTE: usize = 512;

pub struct Incoming {
    /// Whether frames must be masked, or must not. `None` takes either.
    masks: Option<bool>,
    takes_text: bool,
    /// What one message may inflate to, if any may be compressed.
    inflated_max: Option<usize>,
    /// The data frame under way, with the length that is still to come.
    frame: Option<Header>,
    message: Option<Message>,
    /// A header or a control frame that was cut short, or whatever inflation had no room for.
    rest: Vec<u8>,
    is_behind: bool,
}

struct Message {
    text: Option<Text>,
    inflation: Option<Inflation>,
}

/// Checks UTF-8 that comes in pieces. It holds a character that was cut short.
#[derive(Default)]
struct Text(SmallVec<[u8; 4]>);

pub enum Ending {
    /// By the peer, with these words.
    Closed(Close),
    Fault(Close),
}

impl From<Close> for Ending {
    fn from(close: Close) -> Self {
        Self::Fault(close)
    }
}

impl Incoming {
    pub fn new(terms: &Terms, inflated_max: usize) -> Self {
        Self {
            masks: match terms.role {
                Role::Server { requires_masks } => requires_masks.then_some(true),
                Role::Client { .. } => Some(false),
            },
            takes_text: terms.takes_text,
            inflated_max: terms.compresses.then_some(inflated_max),
            frame: None,
            message: None,
            rest: Vec::new(),
            is_behind: false,
        }
    }

    #[inline]
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    pub fn backlog(&self) -> usize {
        self.rest.len()
    }

    pub fn decode(
        &mut self,
        input: &[u8],
        payload: &mut Vec<u8>,
        room: usize,
        outgoing: &mut Outgoing,
    ) -> Result<(), Ending> {
        // One that is behind goes on when what it has made is used up, and not as input comes.
        if self.is_behind && !input.is_empty() {
            self.rest.extend_from_slice(input);
            return Ok(());
        }
        self.is_behind = false;
        let mut joined = mem::take(&mut self.rest);
        let mut input = input;
        if !joined.is_empty() {
            joined.extend_from_slice(input);
            input = &joined;
        }
        let (full, bite) = (payload.len() + room, (room / ROOM_PER_BYTE).clamp(1, BITE));
        while self.step(&mut input, payload, full, bite, outgoing)? {}
        self.rest = input.into();
        Ok(())
    }

    /// Takes a header, a control frame or a piece of payload. Returns whether it could.
    #[inline]
    fn step(
        &mut self,
        input: &mut &[u8],
        payload: &mut Vec<u8>,
        full: usize,
        bite: usize,
        outgoing: &mut Outgoing,
    ) -> Result<bool, Ending> {
        let (Some(frame), Some(message)) = (&mut self.frame, &mut self.message) else {
            return self.begin_frame(input, outgoing);
        };
        let mut length = frame.length.min(input.len() as u64) as usize;
        if length == 0 && frame.length > 0 {
            return Ok(false);
        }
        if message.inflation.is_some() {
            if payload.len() >= full {
                self.is_behind = true;
                return Ok(false);
            }
            length = length.min(bite);
        }
        let (piece, start) = (&input[..length], payload.len());
        *input = &input[length..];
        frame.length -= length as u64;
        message.take(piece, frame, payload).inspect_err(|_| payload.truncate(start))?;
        if self.frame.take_if(|frame| frame.length == 0).is_some_and(|frame| frame.is_final) {
            self.message = None;
        }
        Ok(true)
    }

    #[inline]
    fn begin_frame(&mut self, input: &mut &[u8], outgoing: &mut Outgoing) -> Result<bool, Ending> {
        let Some((header, size)) = Header::parse(input)? else { return Ok(false) };
        let violation = |reason| Err(Close::violation(reason).into());
        match (self.masks, header.mask) {
            (Some(true), None) => return violation("mask bit missing"),
            (Some(false), Some(_)) => return violation("a server must not mask its frames"),
            _ => {}
        }
        match (header.opcode, &self.message) {
            (Opcode::Close | Opcode::Ping | Opcode::Pong, _) => {
                return control(header, size, input, outgoing);
            }
            (Opcode::Continuation, Some(_)) if !header.is_compressed => {}
            (Opcode::Continuation, _) => return violation("invalid continuation frame"),
            (_, Some(_)) => return violation("new message started before the last was finished"),
            _ if header.is_compressed && self.inflated_max.is_none() => {
                return violation("compressed frame without permessage-deflate");
            }
            (Opcode::Text, None) if !self.takes_text => return Err(Close::NO_TEXT.into()),
            (opcode, None) => {
                let text = (opcode == Opcode::Text).then(Text::default);
                let inflated_max = self.inflated_max.filter(|_| header.is_compressed);
                self.message = Some(Message { text, inflation: inflated_max.map(Inflation::new) });
            }
        }
        (self.frame, *input) = (Some(header), &input[size..]);
        Ok(true)
    }
}

/// Handles a control frame, once all of it is there. `size` is its header's.
fn control(
    header: Header,
    size: usize,
    input: &mut &[u8],
    outgoing: &mut Outgoing,
) -> Result<bool, Ending> {
    if !header.is_final || header.is_compressed || header.length > CONTROL_MAX as u64 {
        return Err(Close::violation("control frames must be short, whole and plain").into());
    }
    let Some((frame, rest)) = input.split_at_checked(size + header.length as usize) else {
        return Ok(false);
    };
    *input = rest;
    let mut payload = frame[size..].to_vec();
    if let Some(mut mask) = header.mask {
        mask.apply(&mut payload);
    }
    match header.opcode {
        Opcode::Close => return Err(Ending::Closed(Close::parse(&payload)?)),
        Opcode::Ping => outgoing.pong(payload),
        _ => {}
    }
    Ok(true)
}

impl Message {
    /// `frame` is what is left of the one that `piece` came in.
    #[inline]
    fn take(
        &mut self,
        piece: &[u8],
        frame: &mut Header,
        payload: &mut Vec<u8>,
    ) -> Result<(), Close> {
        let (start, is_last) = (payload.len(), frame.length == 0 && frame.is_final);
        let mut unmask = |bytes: &mut [u8]| frame.mask.iter_mut().for_each(|it| it.apply(bytes));
        if let Some(inflation) = &mut self.inflation {
            let mut bite = SmallVec::<[u8; BITE]>::from_slice(piece);
            unmask(&mut bite);
            inflation.feed(&bite, payload)?;
            if let Some(inflation) = self.inflation.take_if(|_| is_last) {
                inflation.finish(payload)?;
            }
        } else {
            payload.extend_from_slice(piece);
            unmask(&mut payload[start..]);
        }
        let is_valid = |text: &mut Text| text.admits(&payload[start..], is_last);
        if self.text.as_mut().is_none_or(is_valid) { Ok(()) } else { Err(Close::NOT_UTF8) }
    }
}

impl Text {
    fn admits(&mut self, mut bytes: &[u8], is_last: bool) -> bool {
        while !self.0.is_empty()
            && let Some(&byte) = bytes.split_off_first()
        {
            self.0.push(byte);
            match str::from_utf8(&self.0) {
                Ok(_) => self.0.clear(),
                Err(error) if error.error_len().is_some() => return false,
                Err(_) => {}
            }
        }
        match str::from_utf8(bytes) {
            Ok(_) => {}
            Err(error) if error.error_len().is_some() => return false,
            Err(error) => self.0.extend_from_slice(&bytes[error.valid_up_to()..]),
        }
        !is_last || self.0.is_empty()
    }
}
