//! Bytes on their way to a socket.
//!
//! They sit in chunks of fixed sizes, so that a long backlog costs its own length and is never
//! moved, and an empty one costs nothing. Chunks come from a pool and go back as they are sent.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;
use smallvec::SmallVec;

/// A turn's first bytes go in a small chunk, as most turns bring a socket one short message.
const SMALL: usize = 1024;
const LARGE: usize = 64 * 1024;
/// The bytes that a pool keeps idle, in chunks of each size.
const POOL_BYTES: usize = 4 << 20;
/// Already more than a socket's send buffer takes.
const PARCEL_CHUNKS: usize = 64;
/// The same, for shared chunks, which may be far longer. TLS copies all that it is given.
const PARCEL_BYTES: usize = PARCEL_CHUNKS * LARGE;

#[derive(Default)]
pub struct ChunkPool {
    small: Shelf,
    large: Shelf,
}

#[derive(Default)]
struct Shelf {
    buffers: Vec<Box<[u8]>>,
    /// So many, from the bottom, have lain there since the last trim.
    untouched: usize,
}

impl ChunkPool {
    /// Frees the chunks that nothing has needed since the last call.
    pub fn trim(&mut self) {
        for Shelf { buffers, untouched } in [&mut self.small, &mut self.large] {
            buffers.drain(..*untouched);
            *untouched = buffers.len();
        }
    }

    fn shelf(&mut self, size: usize) -> &mut Shelf {
        if size == SMALL { &mut self.small } else { &mut self.large }
    }

    fn take(&mut self, size: usize) -> Box<[u8]> {
        let Shelf { buffers, untouched } = self.shelf(size);
        let buffer = buffers.pop();
        *untouched = buffers.len().min(*untouched);
        buffer.unwrap_or_else(|| vec![0; size].into())
    }

    fn give(&mut self, chunk: Chunk) {
        if let Chunk::Pooled { buffer, .. } = chunk {
            let shelf = &mut self.shelf(buffer.len()).buffers;
            if shelf.len() * buffer.len() < POOL_BYTES {
                shelf.push(buffer);
            }
        }
    }
}

enum Chunk {
    Pooled { buffer: Box<[u8]>, start: u32, end: u32 },
    Shared(Bytes),
}

impl Chunk {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Pooled { buffer, start, end } => &buffer[*start as usize..*end as usize],
            Self::Shared(bytes) => bytes,
        }
    }

    fn skip(&mut self, count: usize) {
        match self {
            Self::Pooled { start, .. } => *start += count as u32,
            Self::Shared(bytes) => drop(bytes.split_to(count)),
        }
    }
}

/// The chunks of one send. Their bytes stay where they are when it moves.
pub struct Parcel(SmallVec<[Chunk; 1]>);

impl Parcel {
    pub fn slices(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.0.iter().map(Chunk::bytes)
    }

    /// Frees the chunks early, once their bytes have been copied. They stay pending until settled.
    pub fn empty(&mut self, pool: &mut ChunkPool) {
        self.0.drain(..).for_each(|chunk| pool.give(chunk));
    }
}

#[derive(Default)]
pub struct Output {
    /// The chunk being filled, and how much of it is. It comes after all of `queue`.
    tail: Box<[u8]>,
    filled: usize,
    /// Bytes in `queue`, and in the parcel that is out.
    sealed: usize,
    queue: VecDeque<Chunk>,
    sending: bool,
}

impl Output {
    /// Bytes that the socket has yet to accept.
    #[inline]
    pub fn pending(&self) -> usize {
        self.sealed + self.filled
    }

    /// The next `length` bytes, if they fit in one chunk. They count once they are committed.
    #[inline(always)]
    pub fn room(&mut self, pool: &mut ChunkPool, length: usize) -> Option<&mut [u8]> {
        if self.tail.is_empty() {
            self.start_chunk(pool, length);
        }
        self.tail.get_mut(self.filled..self.filled + length)
    }

    /// Adds the first `length` bytes of the last [`Output::room`].
    #[inline(always)]
    pub fn commit(&mut self, length: usize) {
        self.filled += length;
    }

    pub fn append(&mut self, pool: &mut ChunkPool, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if self.filled == self.tail.len() {
                self.start_chunk(pool, bytes.len());
            }
            let room = &mut self.tail[self.filled..];
            let (now, later) = bytes.split_at(bytes.len().min(room.len()));
            room[..now.len()].copy_from_slice(now);
            self.filled += now.len();
            bytes = later;
        }
    }

    /// Appends without copying, unless that would take more memory.
    pub fn append_shared(&mut self, pool: &mut ChunkPool, bytes: &Bytes) {
        // Sealing a large chunk that is mostly empty would waste more than sharing saves.
        if self.tail.len() - self.filled > bytes.len() / 8 + SMALL {
            return self.append(pool, bytes);
        }
        self.seal(pool);
        self.sealed += bytes.len();
        self.queue.push_back(Chunk::Shared(bytes.clone()));
    }

    /// Takes the first `count` chunks out of another output's parcel, where they stay pending until
    /// it is settled. Only those that fit in the chunk being filled are copied.
    pub fn adopt(&mut self, pool: &mut ChunkPool, parcel: &mut Parcel, count: usize) {
        for chunk in parcel.0.drain(..count) {
            let length = chunk.bytes().len();
            if length <= self.tail.len() - self.filled {
                self.append(pool, chunk.bytes());
                pool.give(chunk);
            } else {
                self.seal(pool);
                self.sealed += length;
                self.queue.push_back(chunk);
            }
        }
    }

    /// The first bytes, as far as they lie together. This and the next two are for an output that
    /// feeds another, and is never sent itself.
    pub fn front(&self) -> &[u8] {
        self.queue.front().map_or(&self.tail[..self.filled], Chunk::bytes)
    }

    /// Discards `count` bytes of [`Output::front`].
    pub fn drop_front(&mut self, count: usize, pool: &mut ChunkPool) {
        let mut chunk = self.pop_front(pool);
        self.sealed -= count;
        if count == chunk.bytes().len() {
            pool.give(chunk);
        } else {
            chunk.skip(count);
            self.queue.push_front(chunk);
        }
    }

    /// Moves the first `count` bytes to the end of `to`. Whole chunks are not copied, unless short.
    pub fn pass(&mut self, mut count: usize, to: &mut Self, pool: &mut ChunkPool) {
        while count > 0 {
            let length = self.front().len().min(count);
            self.pass_front(length, to, pool);
            count -= length;
        }
    }

    fn pass_front(&mut self, count: usize, to: &mut Self, pool: &mut ChunkPool) {
        let chunk = match self.queue.front_mut() {
            Some(Chunk::Shared(bytes)) if count < bytes.len() => {
                Chunk::Shared(bytes.split_to(count))
            }
            _ => {
                let front = self.front();
                if count < front.len() || count <= SMALL {
                    to.append(pool, &front[..count]);
                    return self.drop_front(count, pool);
                }
                self.pop_front(pool)
            }
        };
        self.sealed -= count;
        to.seal(pool);
        to.sealed += count;
        to.queue.push_back(chunk);
    }

    fn pop_front(&mut self, pool: &mut ChunkPool) -> Chunk {
        let chunk = self.queue.pop_front().or_else(|| self.take_tail(pool));
        if self.queue.is_empty() {
            self.queue = VecDeque::new();
        }
        chunk.expect("the caller has seen bytes at the front")
    }

    #[inline(never)]
    fn start_chunk(&mut self, pool: &mut ChunkPool, wanted: usize) {
        let size = if self.tail.is_empty() && wanted <= SMALL { SMALL } else { LARGE };
        self.seal(pool);
        self.tail = pool.take(size);
    }

    fn seal(&mut self, pool: &mut ChunkPool) {
        if let Some(chunk) = self.take_tail(pool) {
            self.queue.push_back(chunk);
        }
    }

    fn take_tail(&mut self, pool: &mut ChunkPool) -> Option<Chunk> {
        if self.tail.is_empty() {
            return None;
        }
        let end = mem::take(&mut self.filled);
        let chunk = Chunk::Pooled { buffer: mem::take(&mut self.tail), start: 0, end: end as u32 };
        if end == 0 {
            pool.give(chunk);
            return None;
        }
        self.sealed += end;
        Some(chunk)
    }

    /// Takes the next bytes to send, unless there are none or a parcel is out already.
    pub fn take_parcel(&mut self, pool: &mut ChunkPool) -> Option<Parcel> {
        if self.sending || self.pending() == 0 {
            return None;
        }
        self.sending = true;
        let mut chunks = SmallVec::new();
        if !self.queue.is_empty() {
            let mut bytes = 0;
            let count = (self.queue.iter().take(PARCEL_CHUNKS))
                .take_while(|chunk| {
                    let had_room = bytes < PARCEL_BYTES;
                    bytes += chunk.bytes().len();
                    had_room
                })
                .count();
            chunks.reserve_exact(count + 1);
            chunks.extend(self.queue.drain(..count));
        }
        // Behind a backlog the tail goes on filling: sealing it at every send would leave a slow
        // reader's queue full of half-empty chunks.
        if self.queue.is_empty() {
            chunks.extend(self.take_tail(pool));
        }
        Some(Parcel(chunks))
    }

    /// Ends the wait of `count` bytes of an emptied parcel, which must be settled without them.
    pub fn discount(&mut self, count: usize) {
        self.sealed -= count;
    }

    /// Takes back a parcel, of which the socket accepted `written` bytes.
    pub fn settle(&mut self, pool: &mut ChunkPool, parcel: Parcel, mut written: usize) {
        self.sending = false;
        self.sealed -= written;
        let mut unsent = 0;
        for mut chunk in parcel.0 {
            let length = chunk.bytes().len();
            if written >= length {
                written -= length;
                pool.give(chunk);
            } else {
                chunk.skip(mem::take(&mut written));
                self.queue.insert(unsent, chunk);
                unsent += 1;
            }
        }
        if self.sealed == 0 {
            self.queue = VecDeque::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_out_in_order_whatever_the_socket_accepts() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut output, mut pool) = (Output::default(), ChunkPool::default());
        let (mut written, mut received) = (Vec::<u8>::new(), Vec::<u8>::new());
        let mut out: Option<Parcel> = None;
        for round in 0..3000 {
            let mut bytes = vec![0; if round < 2000 { 1 << random.u32(0..17) } else { 0 }];
            random.fill(&mut bytes);
            written.extend(&bytes);
            match random.u8(0..3) {
                0 if !bytes.is_empty() => output.append_shared(&mut pool, &bytes.clone().into()),
                1 if let Some(room) = output.room(&mut pool, bytes.len()) => {
                    room.copy_from_slice(&bytes);
                    output.commit(bytes.len());
                }
                _ => output.append(&mut pool, &bytes),
            }
            if let Some(parcel) = out.take_if(|_| random.bool()) {
                let before = received.len();
                received.extend(parcel.slices().flatten().take(random.usize(1..60_000)));
                output.settle(&mut pool, parcel, received.len() - before);
            }
            out = out.or_else(|| output.take_parcel(&mut pool));
            assert_eq!(output.pending(), written.len() - received.len());
        }
        assert!(written == received);
    }

    #[test]
    fn a_backlog_of_shared_payloads_wastes_little() {
        let (mut output, mut pool) = (Output::default(), ChunkPool::default());
        let payload = Bytes::from(vec![7; 32 * 1024]);
        for _ in 0..100 {
            output.append(&mut pool, &[1; 2000]);
            output.append_shared(&mut pool, &payload);
        }
        let held = output.queue.iter().map(|chunk| match chunk {
            Chunk::Pooled { buffer, .. } => buffer.len(),
            Chunk::Shared(_) => payload.len(),
        });
        assert!(held.sum::<usize>() < output.pending() * 9 / 8);
    }

    #[test]
    fn a_parcel_of_shared_payloads_is_not_much_more_than_a_socket_takes() {
        let (mut output, mut pool) = (Output::default(), ChunkPool::default());
        let payload = Bytes::from(vec![7; PARCEL_BYTES / 3 + 1]);
        (0..50).for_each(|_| output.append_shared(&mut pool, &payload));
        assert_eq!(output.take_parcel(&mut pool).unwrap().slices().len(), 3);
    }

    #[test]
    fn a_pool_keeps_only_what_has_lately_been_needed() {
        let mut pool = ChunkPool::default();
        let kept = [20, 3, 3, 0].map(|count| {
            let buffers = Vec::from_iter((0..count).map(|_| pool.take(LARGE)));
            for buffer in buffers {
                pool.give(Chunk::Pooled { buffer, start: 0, end: 0 });
            }
            pool.trim();
            pool.large.buffers.len()
        });
        assert_eq!(kept, [20, 3, 3, 0]);
    }

    #[test]
    fn an_idle_output_holds_no_buffer() {
        let (mut output, mut pool) = (Output::default(), ChunkPool::default());
        output.append(&mut pool, &[1; 100_000]);
        let parcel = output.take_parcel(&mut pool).unwrap();
        output.settle(&mut pool, parcel, 100_000);
        assert_eq!((output.tail.len(), output.queue.capacity()), (0, 0));
    }
}
