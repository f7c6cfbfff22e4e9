//! A lock-free queue from one shard to another, whose push cannot fail.
//!
//! A push that had to wait could deadlock two shards, and one that was put off would break the
//! order between them. So a full ring keeps its last slot for a link to a fresh ring. Credits, in
//! [`mesh`](crate::mesh), bound how long the chain can grow.

use rtrb::RingBuffer;

enum Slot<T> {
    Item(T),
    Link(Box<rtrb::Consumer<Slot<T>>>),
}

pub struct Producer<T>(rtrb::Producer<Slot<T>>);

pub struct Consumer<T>(rtrb::Consumer<Slot<T>>);

/// Makes a ring that holds `capacity` items before it has to chain.
pub fn ring<T>(capacity: usize) -> (Producer<T>, Consumer<T>) {
    assert!(capacity > 0, "a ring must hold something");
    let (producer, consumer) = RingBuffer::new(capacity + 1);
    (Producer(producer), Consumer(consumer))
}

impl<T> Producer<T> {
    pub fn push(&mut self, item: T) {
        // Asking for the true count reads the consumer's cache line, so try the cached one first.
        if self.0.cached_slots() < 2 && self.0.slots() < 2 {
            let (producer, consumer) = RingBuffer::new(self.0.buffer().capacity());
            self.put(Slot::Link(Box::new(consumer)));
            self.0 = producer;
        }
        self.put(Slot::Item(item));
    }

    fn put(&mut self, slot: Slot<T>) {
        assert!(self.0.push(slot).is_ok(), "one slot is always kept free");
    }
}

impl<T> Consumer<T> {
    #[inline]
    pub fn peek(&mut self) -> Option<&T> {
        while let Ok(Slot::Link(_)) = self.0.peek() {
            if let Ok(Slot::Link(next)) = self.0.pop() {
                self.0 = *next;
            }
        }
        match self.0.peek() {
            Ok(Slot::Item(item)) => Some(item),
            _ => None,
        }
    }

    #[inline]
    pub fn pop_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> Option<T> {
        if !wanted(self.peek()?) {
            return None;
        }
        match self.0.pop() {
            Ok(Slot::Item(item)) => Some(item),
            _ => unreachable!("an item was just seen"),
        }
    }

    pub fn pop(&mut self) -> Option<T> {
        self.pop_if(|_| true)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overflow_is_chained_on_in_order() {
        let (mut producer, mut consumer) = ring(2);
        (0..9).for_each(|item| producer.push(item));
        assert!(std::iter::from_fn(|| consumer.pop()).eq(0..9));
    }

    #[test]
    fn a_refused_item_stays_first() {
        let (mut producer, mut consumer) = ring(1);
        producer.push(7);
        assert_eq!(consumer.pop_if(|&item| item < 7), None);
        assert_eq!(consumer.pop(), Some(7));
    }

    #[test]
    fn order_holds_between_threads() {
        let (mut producer, mut consumer) = ring(3);
        let thread = std::thread::spawn(move || (0..100_000).for_each(|item| producer.push(item)));
        let items = std::iter::repeat_with(|| consumer.pop()).flatten().take(100_000);
        assert!(items.eq(0..100_000));
        thread.join().unwrap();
    }
}
