//! `fetch` is an async fn, and `plain` an ordinary function with a closure. Each is called 5 times.
use std::future::Future;
use std::hint::black_box;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};

struct Idle;

impl Wake for Idle {
    fn wake(self: Arc<Self>) {}
}

#[inline(never)]
async fn fetch(count: u64) -> u64 {
    (0..count).map(black_box).sum()
}

#[inline(never)]
fn plain(count: u64) -> u64 {
    let sum = || (0..count).map(black_box).sum::<u64>();
    black_box(&sum as &dyn Fn() -> u64)() + 1
}

fn main() {
    let waker = Waker::from(Arc::new(Idle));
    for _ in 0..black_box(5) {
        let mut future: Pin<Box<dyn Future<Output = u64>>> =
            black_box(Box::pin(fetch(black_box(1000))));
        let _ = black_box(future.as_mut().poll(&mut Context::from_waker(&waker)));
        black_box(plain(black_box(1_000_000)));
    }
}
