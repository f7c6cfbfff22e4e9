use std::thread;

use divan::counter::ItemsCount;
use divan::{Bencher, black_box};
use midge_shards::ring::ring;

const CAPACITY: usize = 31;

/// The larger burst overflows, and chains.
#[divan::bench(args = [1, CAPACITY, 4 * CAPACITY])]
fn push_then_pop(bencher: Bencher, burst: usize) {
    let (mut producer, mut consumer) = ring(CAPACITY);
    bencher.counter(ItemsCount::new(burst)).bench_local(|| {
        (0..burst).for_each(|item| producer.push(black_box(item)));
        std::iter::from_fn(|| consumer.pop()).count()
    });
}

#[divan::bench]
fn round_trip_between_threads(bencher: Bencher) {
    let ((mut there, mut arrivals), (mut back, mut returns)) = (ring(CAPACITY), ring(CAPACITY));
    let echo = thread::spawn(move || {
        let items = std::iter::repeat_with(|| arrivals.pop()).flatten();
        items.take_while(|&goes_on| goes_on).for_each(|item| back.push(item));
    });
    bencher.bench_local(|| {
        there.push(true);
        while returns.pop().is_none() {
            std::hint::spin_loop();
        }
    });
    there.push(false);
    echo.join().unwrap();
}
