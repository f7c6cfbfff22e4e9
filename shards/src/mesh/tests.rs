use super::*;

const A: ShardId = ShardId(0);
const B: ShardId = ShardId(1);

/// Urgent unless it holds only zeroes.
impl Cargo for Vec<u8> {
    fn weight(&self) -> usize {
        self.len()
    }

    fn is_urgent(&self) -> bool {
        self.iter().any(|&byte| byte != 0)
    }

    fn trim(&mut self, weight: usize) {
        self.shrink_to(weight);
    }

    fn clear(&mut self) {
        Vec::clear(self);
    }
}

fn ports<const N: usize>() -> [Port<Vec<u8>>; N] {
    let ports = mesh(N, Sizing { ring_capacity: 4, credit: 10_000 });
    ports.try_into().unwrap_or_else(|_| unreachable!())
}

fn push(port: &mut Port<Vec<u8>>, to: ShardId, bytes: &[u8], stamp: u64) {
    port.cargo(to).extend(bytes);
    port.take_stamp(|| Instant(stamp));
    port.push(to);
}

/// Returns the shards that had to be woken.
fn release(port: &mut Port<Vec<u8>>) -> Vec<ShardId> {
    let mut woken = Vec::new();
    port.release();
    port.wake(|shard| woken.push(shard));
    woken
}

fn read(port: &mut Port<Vec<u8>>, horizon: u64) -> Vec<u8> {
    let (mut batches, mut bytes) = (Vec::new(), Vec::new());
    port.peer_ids().for_each(|source| port.collect(source, Instant(horizon), &mut batches));
    for batch in batches {
        bytes.extend(&batch.cargo);
        port.finish(batch);
    }
    bytes
}

#[cfg(not(feature = "loom"))]
mod single_threaded {
    use super::*;

    #[test]
    fn a_batch_is_hidden_until_released_and_within_the_horizon() {
        let [mut a, mut b] = ports();
        push(&mut a, B, b"x", 10);
        assert_eq!(read(&mut b, 99), b"");
        release(&mut a);
        assert_eq!(read(&mut b, 9), b"");
        assert_eq!(read(&mut b, 10), b"x");
    }

    #[test]
    fn credit_comes_back_with_the_batch_and_wakes_its_owner() {
        let [mut a, mut b] = ports();
        push(&mut a, B, &[1; 10_000], 1);
        release(&mut a);
        assert!(a.is_overdrawn(B) && a.fall_asleep());
        read(&mut b, 1);
        assert_eq!(release(&mut b), [A]);
        a.reclaim();
        assert!(!a.is_overdrawn(B));
    }

    #[test]
    fn a_spare_batch_keeps_only_the_room_that_has_lately_been_needed() {
        let [mut a, mut b] = ports();
        let kept = [(1, 9000), (2, 9000), (3, 10)].map(|(stamp, length)| {
            push(&mut a, B, &vec![1; length], stamp);
            release(&mut a);
            read(&mut b, stamp);
            release(&mut b);
            a.reclaim();
            a.trim();
            a.spare[0].cargo.capacity()
        });
        assert_eq!(kept, [9000, 9000, 10 + BATCH_OVERHEAD]);
    }

    #[test]
    fn cargo_that_can_wait_wakes_nobody_until_it_fills_the_ring() {
        let [mut a, mut b] = ports();
        assert!(b.fall_asleep());
        let woken = (1..=5).map(|stamp| {
            push(&mut a, B, &[0], stamp);
            release(&mut a).len()
        });
        assert_eq!(woken.collect::<Vec<_>>(), [0, 0, 0, 1, 0]);
    }
}

/// A lost wake-up leaves a thread waiting for ever, which loom reports as a deadlock.
#[cfg(feature = "loom")]
mod loom_models {
    use loom::sync::{Condvar, Mutex};
    use loom::thread;

    use super::*;

    /// Stands for the eventfd. Unlike loom's `Notify`, it never rings by itself.
    #[derive(Default)]
    struct Bell(Mutex<bool>, Condvar);

    impl Bell {
        fn ring(&self) {
            *self.0.lock().unwrap() = true;
            self.1.notify_one();
        }

        fn sleep(&self, port: &mut Port<Vec<u8>>) {
            if port.fall_asleep() {
                let mut rung = self.0.lock().unwrap();
                while !*rung {
                    rung = self.1.wait(rung).unwrap();
                }
                *rung = false;
                drop(rung);
                port.get_up();
            }
        }
    }

    fn send(port: &mut Port<Vec<u8>>, bytes: &[u8], stamp: u64, bell: &Bell) {
        push(port, B, bytes, stamp);
        release(port).iter().for_each(|_| bell.ring());
    }

    fn receive(port: &mut Port<Vec<u8>>, count: usize, bell: &Bell) -> Vec<u8> {
        let mut bytes = read(port, 99);
        while bytes.len() < count {
            bell.sleep(port);
            bytes.extend(read(port, 99));
        }
        bytes
    }

    #[test]
    fn no_wake_up_is_lost_over_two_turns() {
        loom::model(|| {
            let ([mut a, mut b], bell) = (ports(), Arc::new(Bell::default()));
            let their_bell = bell.clone();
            let sender = thread::spawn(move || {
                send(&mut a, b"x", 1, &their_bell);
                send(&mut a, b"y", 2, &their_bell);
            });
            assert_eq!(receive(&mut b, 2, &bell), b"xy");
            sender.join().unwrap();
        });
    }

    #[test]
    fn no_wake_up_is_lost_between_two_senders() {
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(3);
        model.check(|| {
            let ([a, mut b, c], bell) = (ports(), Arc::new(Bell::default()));
            let senders = [a, c].map(|mut port| {
                let bell = bell.clone();
                thread::spawn(move || send(&mut port, b"x", 1, &bell))
            });
            assert_eq!(receive(&mut b, 2, &bell), b"xx");
            senders.into_iter().for_each(|sender| sender.join().unwrap());
        });
    }

    #[test]
    fn a_sender_without_credit_is_woken_by_its_return() {
        loom::model(|| {
            let ([mut a, mut b], bell) = (ports(), Arc::new(Bell::default()));
            push(&mut a, B, &[1; 10_000], 1);
            release(&mut a);
            let their_bell = bell.clone();
            let reader = thread::spawn(move || {
                read(&mut b, 1);
                release(&mut b).iter().filter(|&&shard| shard == A).for_each(|_| their_bell.ring());
            });
            while a.is_overdrawn(B) {
                bell.sleep(&mut a);
                a.reclaim();
            }
            reader.join().unwrap();
        });
    }

    #[test]
    #[should_panic(expected = "missed each other")]
    fn the_model_catches_looking_for_work_before_raising_the_flag() {
        loom::model(|| {
            let [mut a, mut b] = ports();
            let sender = thread::spawn(move || {
                push(&mut a, B, b"x", 1);
                release(&mut a)
            });
            let has_work = b.has_work();
            let sleeps = b.signals[B.index()].fall_asleep(|| has_work);
            assert!(sender.join().unwrap() == [B] || !sleeps, "they missed each other");
        });
    }
}
