//! Six calls of `outer` take turns, each round on a new thread. The executor takes a page fault
//! between polls. With the argument `drop`, two of the calls are dropped after their first poll.
//!
//! outer: 1 fault, middle, 1 fault.  middle: twice 1 fault and inner.  inner: 2 faults, a yield, 1.
//! Unoptimised, each has a function of its own; optimised, they are all inlined into one.
use std::future::Future;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

type Boxed = Pin<Box<dyn Future<Output = u64> + Send>>;

extern "C" {
    fn mmap(at: *mut u8, size: usize, protection: i32, flags: i32, fd: i32, offset: i64) -> *mut u8;
    fn mlockall(flags: i32) -> i32;
    fn getpagesize() -> i32;
}

#[inline(never)]
fn fault(pages: u64) -> u64 {
    for _ in 0..pages {
        unsafe {
            // Shared and anonymous, so that it merges with no other mapping.
            mmap(std::ptr::null_mut(), getpagesize() as usize, 3, 0x21, -1, 0).write_volatile(1);
        }
    }
    pages
}

fn opaque<T: Copy>(value: T) -> T {
    unsafe { std::ptr::read_volatile(&value) }
}

struct Idle;

impl Wake for Idle {
    fn wake(self: Arc<Self>) {}
}

struct Yield(bool);

impl Future for Yield {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, _: &mut Context) -> Poll<()> {
        if std::mem::replace(&mut self.0, true) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }
}

async fn inner(id: u64) -> u64 {
    let before = fault(2);
    Yield(false).await;
    before + fault(1) + id
}

async fn middle(id: u64) -> u64 {
    let mut sum = 0;
    for _ in 0..opaque(2) {
        sum += fault(1) + inner(id).await;
    }
    sum
}

async fn outer(id: u64, name: &'static str) -> u64 {
    let held = Box::new(fault(1));
    middle(id).await + fault(1) + *opaque(&held).as_ref() + opaque(name).len() as u64
}

/// What #[async_trait] makes of a method: 1 fault, and 1 at each level below.
#[inline(never)]
fn descend(depth: u64) -> Boxed {
    Box::pin(async move {
        Yield(false).await;
        fault(1) + if depth > 0 { descend(depth - 1).await } else { 0 }
    })
}

#[inline(never)]
fn touch_stack_and_heap() {
    let stack = [1u8; 1 << 16];
    opaque(&stack);
    opaque(&vec![1u8; 1 << 14]);
}

fn main() {
    let mode = std::env::args().nth(1).unwrap_or_default();
    let make = |id: u64| -> Boxed {
        match mode.as_str() {
            "descend" => descend(2),
            _ => Box::pin(outer(id, ["even", "odd"][id as usize % 2])),
        }
    };
    let start = Instant::now();
    let mut calls: Vec<Boxed> = (0..opaque(6)).map(make).collect();
    unsafe { mlockall(1) };
    while !calls.is_empty() {
        let round = move || {
            let waker = Waker::from(Arc::new(Idle));
            touch_stack_and_heap();
            calls.retain_mut(|call| {
                fault(1);
                let is_pending = call.as_mut().poll(&mut Context::from_waker(&waker)).is_pending();
                if !is_pending {
                    println!("{}", start.elapsed().as_nanos());
                }
                is_pending
            });
            calls
        };
        calls = std::thread::spawn(round).join().unwrap();
        if mode == "drop" {
            calls.truncate(4);
        }
        std::thread::sleep(Duration::from_millis(1));
    }
}
