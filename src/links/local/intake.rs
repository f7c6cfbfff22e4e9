//! Reads a link: decrypts, unpacks and parses its input, and pauses it as a client's is paused.

use std::mem;

use bytes::Bytes;
use midge_shards::{Input, SocketId, Sockets};

use super::Links;
use crate::links::gateway;
use crate::links::party::{Context, Fault, Inbound, Outcome};
use crate::links::wire::{Connection, Wire, trace};
use crate::protocol::link::{Frame, Malformed, Op, Parsed, Syntax, parse};
use crate::protocol::{Consumer, Flow, PONG, Reader, Stop};
use crate::routing::{Origin, Router};
use crate::subject::is_mapped;
use crate::transport::s2::{self, Chunk};
use crate::transport::{Layer, TURN_BYTES, TURN_BYTES_PER_SOCKET, Wait};

/// What an operation other than a message counts as, against the link's share of a turn.
const LINE_WORK: u64 = 512;

/// The shard around its links.
pub trait Host {
    fn parts(&mut self) -> (&mut Links, &mut Router);
    /// Sends a message that the link at `origin` has let in on its course.
    fn let_in(&mut self, origin: Origin, inbound: &Inbound);
    /// Bytes ever offered to subscribers.
    fn work(&self) -> u64;
    fn sockets_written(&self) -> usize;
    /// Restrains the publishers that this shard's subscribers have just asked it to.
    fn apply_holds(&mut self);
}

/// `plaintext` is room for the input once it is decrypted.
pub fn take_input(
    host: &mut impl Host,
    socket: SocketId,
    input: &Input,
    sockets: &impl Sockets,
    plaintext: &mut Vec<u8>,
) {
    let (links, router) = host.parts();
    let Some((_, mut wire, _)) = links.open(socket) else { return };
    wire.note_life();
    let connection = &mut *wire.connection;
    if connection.link.input_ended.is_some() {
        return;
    }
    let mut bytes = match input {
        Input::Bytes(span) => sockets.bytes(span),
        Input::End(result) => {
            connection.link.input_ended = Some(result.is_ok());
            &[]
        }
    };
    connection.pulse.saw_input();
    connection.has_heard = true;
    match connection.link.layer {
        Layer::Plain if connection.link.framing.is_none() => {}
        Layer::Negotiating(_) => return links.shake(socket, bytes, router),
        Layer::Plain | Layer::Secured(_) => {
            plaintext.clear();
            wire.decode(bytes, plaintext);
            bytes = plaintext;
        }
    }
    if wire.connection.link.paused || !wire.connection.may_parse() {
        wire.connection.hold(bytes);
        wire.touch();
    } else {
        serve(host, socket, bytes);
    }
}

/// Goes on with the links whose wait is over.
#[inline]
pub fn resume(host: &mut impl Host) {
    let waiting = &mut host.parts().0.common.waiting;
    if waiting.is_empty() {
        return;
    }
    // One that uses up the credit again goes behind those that are still waiting for it.
    let mut queue = mem::take(waiting);
    queue.retain(|&(socket, wait)| {
        let (links, router) = host.parts();
        if !wait.is_over(&router.outbound.port) {
            return true;
        }
        if !links.is_stopping
            && let Some((_, mut wire, _)) = links.open(socket)
            && wire.connection.link.paused
            && wire.connection.may_parse()
        {
            wire.touch();
            serve(host, socket, &[]);
        }
        false
    });
    let waiting = &mut host.parts().0.common.waiting;
    queue.append(waiting);
    *waiting = queue;
}

/// Handles what the link has held, then `input`, until they end or it must pause.
fn serve(host: &mut impl Host, socket: SocketId, input: &[u8]) {
    let work_from = host.work();
    let (links, router) = host.parts();
    if links.wire(socket.slot).connection.awaits_head {
        return links.read_head(socket, input, router);
    }
    router.outbound.overdrawn = None;
    let (mut room, mut unpacked) = (mem::take(&mut links.room), mem::take(&mut links.unpacked));
    room.clear();
    let wire = links.wire(socket.slot);
    let (origin, syntax) = (wire.peer(), wire.connection.syntax(&wire.common.limits));
    let Connection { link, chunks, codec, .. } = wire.connection;
    let (mut lines, mut chunks) = (mem::take(&mut link.reader), mem::take(chunks));
    let is_compressed = codec.is_some();
    link.paused = false;

    let mut session = Session { host, origin, syntax, room, work_from, work: 0, wait: None };
    let result = match lines.feed(if is_compressed { &[] } else { input }, &mut session) {
        Ok(Flow::Continue) if is_compressed => {
            let (session, lines, unpacked) = (&mut session, &mut lines, &mut unpacked);
            chunks.feed(input, &mut Unpacker { session, lines, unpacked })
        }
        Ok(Flow::Pause) if is_compressed => {
            chunks.hold(input);
            Ok(Flow::Pause)
        }
        result => result,
    };

    let Session { room, wait, .. } = session;
    let (links, router) = host.parts();
    (links.room, links.unpacked) = (room, unpacked);
    let flow = match result {
        Ok(flow) => flow,
        Err(fault) => return links.close(socket, fault, router),
    };
    let mut wire = links.wire(socket.slot);
    let connection = &mut *wire.connection;
    (connection.link.reader, connection.chunks) = (lines, chunks);
    match (flow, connection.link.input_ended) {
        (Flow::Pause, _) => {
            connection.link.paused = true;
            wire.common.waiting.extend(wait.map(|wait| (socket, wait)));
            wire.touch();
            links.finish_switch(socket, router);
        }
        // What it inflates next is held, and so waits for the next turn.
        (Flow::Continue, _) if connection.link.is_behind() => {
            let mut inflated = Vec::new();
            wire.decode(&[], &mut inflated);
            wire.connection.hold(&inflated);
            wire.wake();
            wire.touch();
        }
        (Flow::Continue, Some(true)) => links.close(socket, Fault::new("Client Closed"), router),
        (Flow::Continue, Some(false)) => links.close(socket, Fault::new("Read Error"), router),
        (Flow::Continue, None) => {}
    }
}

/// One link at work on some of its input. Nothing else closes the link meanwhile.
struct Session<'a, H> {
    host: &'a mut H,
    origin: Origin,
    syntax: Syntax,
    room: Vec<u8>,
    /// The host's work when this began, and what the link has cost besides.
    work_from: u64,
    work: u64,
    wait: Option<Wait>,
}

impl<H: Host> Session<'_, H> {
    #[inline(always)]
    fn wire(&mut self) -> Wire<'_> {
        self.host.parts().0.wire(self.origin.socket.slot)
    }

    /// `raw` is the operation as it came.
    #[inline(always)]
    fn handle(&mut self, op: &Op, raw: &[u8]) -> Outcome<Flow> {
        let links = self.host.parts().0;
        if links.common.tracing
            && let Some((_, wire, world)) = links.open(self.origin.socket)
        {
            trace::inbound(wire.connection, op, raw, &world.policy.options.log);
        }
        match op {
            Op::Message(frame) => self.receive(frame, raw.len())?,
            _ => self.obey(op)?,
        }
        Ok(self.pace())
    }

    #[inline(always)]
    fn receive(&mut self, frame: &Frame, length: usize) -> Outcome {
        let (links, router) = self.host.parts();
        let Some((party, wire, world)) = links.open(self.origin.socket) else { return Ok(()) };
        wire.connection.last_used = world.now;
        wire.connection.inbound.add(frame.message.body.len());
        wire.common.tallies[wire.connection.kind as usize].inbound.add(frame.message.body.len());
        wire.connection.link.pace.spend(length, world.now, wire.common.limits.max_pending);

        let kind = wire.connection.kind;
        let cx = &mut Context { wire, world, router };
        let mut inbound = party.get().receive(frame, &mut self.room, cx)?;
        if let Some(mapped) = inbound.take_if(|it| is_mapped(it.message.subject)) {
            inbound = gateway::bring_back(mapped, cx.world);
        }
        if let Some(inbound) = &inbound {
            links.figures.flow(inbound.account, kind).inbound.add(frame.message.body.len());
            self.host.let_in(self.origin, inbound);
        }
        Ok(())
    }

    #[inline(never)]
    fn obey(&mut self, op: &Op) -> Outcome {
        self.work += LINE_WORK;
        let (links, router) = self.host.parts();
        let Some((party, wire, world)) = links.open(self.origin.socket) else { return Ok(()) };
        let (party, cx) = (party.get(), &mut Context { wire, world, router });
        match *op {
            Op::Interest(line) => {
                cx.wire.connection.last_used = cx.world.now;
                party.interest(line, cx)?;
            }
            Op::Cue(cue) => party.take_cue(cue, cx)?,
            Op::Info(json) => party.info(json, cx)?,
            Op::Connect(json) => party.connect(json, cx)?,
            Op::Ping => cx.wire.send_urgent(PONG),
            Op::Pong => {
                cx.measure();
                party.pong(cx)?;
            }
            Op::Err(text) => party.complaint(text, cx)?,
            Op::Message(_) | Op::Aside(_) => {}
        }
        self.syntax = cx.wire.connection.syntax(&cx.wire.common.limits);
        Ok(())
    }

    /// Decides, after an operation, whether the next one has to wait.
    #[inline(always)]
    fn pace(&mut self) -> Flow {
        self.host.apply_holds();
        let mut wire = self.wire();
        if !wire.connection.may_parse() || wire.connection.switch.is_some() {
            wire.touch();
            return Flow::Pause;
        }
        let work = self.host.work() - self.work_from + self.work;
        let has_had_its_turn = work > TURN_BYTES
            && work > TURN_BYTES + TURN_BYTES_PER_SOCKET * self.host.sockets_written() as u64;
        self.wait = match self.host.parts().1.outbound.overdrawn {
            Some(shard) => Some(Wait::Credit(shard)),
            None => has_had_its_turn.then_some(Wait::NextTurn),
        };
        if self.wait.is_some() { Flow::Pause } else { Flow::Continue }
    }
}

impl Context<'_> {
    /// A PONG has come.
    fn measure(&mut self) {
        let Connection { link, pulse, codec, is_established, .. } = self.wire.connection;
        let Some(round_trip) = pulse.saw_pong(self.world.now) else { return };
        if let Some(codec) = codec {
            codec.follow(round_trip);
        }
        if *is_established {
            self.router.rank(link.socket, round_trip);
        }
    }
}

impl<H: Host> Consumer for Session<'_, H> {
    type Error = Fault;

    fn run(&mut self, input: &mut &[u8]) -> Outcome<Stop> {
        while !input.is_empty() {
            let (op, length) = match parse(input, &self.syntax)? {
                Parsed::Op(op, length) => (op, length),
                Parsed::NeedsLineEnd => break,
                Parsed::NeedsLength(length) => return Ok(Stop::NeedsLength(length)),
            };
            let raw;
            (raw, *input) = input.split_at(length);
            if self.handle(&op, raw)? == Flow::Pause {
                return Ok(Stop::Paused);
            }
        }
        Ok(Stop::NeedsLineEnd)
    }

    fn take_large(&mut self, unit: &Bytes) -> Outcome<Flow> {
        let Parsed::Op(Op::Message(mut frame), _) = parse(unit, &self.syntax)? else {
            unreachable!("only a message has a length, and all of it is here");
        };
        frame.message.owner = Some(unit);
        self.handle(&Op::Message(frame), unit)
    }
}

/// Reads S2 chunks, and feeds what they hold to the session.
struct Unpacker<'a, 'b, H> {
    session: &'a mut Session<'b, H>,
    lines: &'a mut Reader,
    unpacked: &'a mut Vec<u8>,
}

impl<H: Host> Consumer for Unpacker<'_, '_, H> {
    type Error = Fault;

    fn run(&mut self, input: &mut &[u8]) -> Outcome<Stop> {
        while !input.is_empty() {
            let limit = self.session.wire().connection.chunk_max();
            let chunk = s2::unpack(input, limit, self.unpacked).map_err(|error| {
                Fault::new("Read Error").because(format!("Cannot decompress its input: {error}"))
            })?;
            let (plain, length) = match chunk {
                Chunk::Whole(plain, length) => (plain, length),
                Chunk::NeedsLength(length) => return Ok(Stop::NeedsLength(length)),
            };
            *input = &input[length..];
            // A few bytes can stand for megabytes.
            self.session.work += plain.len().saturating_sub(length) as u64;
            if self.lines.feed(plain, self.session)? == Flow::Pause
                || self.session.pace() == Flow::Pause
            {
                return Ok(Stop::Paused);
            }
        }
        Ok(Stop::NeedsLineEnd)
    }

    fn take_large(&mut self, unit: &Bytes) -> Outcome<Flow> {
        let stop = self.run(&mut &unit[..])?;
        Ok(if matches!(stop, Stop::Paused) { Flow::Pause } else { Flow::Continue })
    }
}

impl From<Malformed> for Fault {
    fn from(error: Malformed) -> Self {
        let (reason, told) = match error {
            Malformed::LineTooLong(_) => {
                ("Maximum Control Line Exceeded", "maximum control line exceeded")
            }
            Malformed::PayloadTooLarge { .. } => {
                ("Maximum Message Payload Exceeded", "Maximum Payload Violation")
            }
            Malformed::Early => ("Authentication Failure", "Authorization Violation"),
            _ => ("Protocol Violation", "Unknown Protocol Operation"),
        };
        Self::new(reason).because(error.to_string()).telling(told)
    }
}
