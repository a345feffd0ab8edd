//! The shapes that rustc gives functions. It prints what counts.h describes.
use std::ptr::{addr_of, addr_of_mut, read_volatile, write_volatile};

static mut CALLS: [u64; 12] = [0; 12];
static mut SINK: u64 = 0;
static mut ROUNDS: u64 = 30;

macro_rules! called {
    ($index:expr) => {
        unsafe { CALLS[$index] += 1 }
    };
}

#[inline(never)]
fn consume(n: u64) {
    called!(0);
    unsafe { write_volatile(addr_of_mut!(SINK), n) }
}

mod shop {
    use super::{consume, CALLS};

    pub struct Cart(pub u64);
    pub struct Gift;

    pub trait Priced {
        fn price(&self) -> u64;
    }

    impl Priced for Cart {
        #[inline(never)]
        fn price(&self) -> u64 {
            called!(1);
            self.0 * 3
        }
    }

    impl Priced for Gift {
        #[inline(never)]
        fn price(&self) -> u64 {
            called!(2);
            1
        }
    }

    impl Cart {
        #[inline(never)]
        pub fn add(&mut self, n: u64) {
            called!(3);
            self.0 += n
        }

        pub fn weigh(&self, n: u64) {
            called!(4);
            for i in 0..n {
                consume(self.0 + i)
            }
        }
    }

    #[inline(never)]
    pub fn twice<T: Into<u64>>(n: T) -> u64 {
        called!(5);
        n.into() * 2
    }
}

mod receipts {
    use super::{shop, CALLS};

    impl Drop for shop::Cart {
        #[inline(never)]
        fn drop(&mut self) {
            called!(6);
        }
    }
}

fn small(n: u64) {
    called!(7);
    consume(n + 1)
}

fn checked(n: u64) -> Option<u64> {
    called!(8);
    if n % 3 == 0 {
        return None;
    }
    consume(n);
    Some(n * 7)
}

fn main() {
    for i in 0..unsafe { read_volatile(addr_of!(ROUNDS)) } {
        let mut cart = shop::Cart(i);

        cart.add(shop::twice(i as u8) + shop::twice(i as u32));
        cart.weigh(i % 3);
        let goods: [&dyn shop::Priced; 3] = [&cart, &shop::Gift, &cart];
        consume(goods[i as usize % 3].price());
        small(checked(i).unwrap_or(5));
    }
    let calls = unsafe { CALLS };
    for (kind, count, name) in [
        ("kept", calls[0], "program::consume"),
        ("kept", calls[1], "<Cart as Priced>::price"),
        ("kept", calls[2], "Gift::price"),
        ("kept", calls[1] + calls[2], "Priced::price"),
        ("kept", calls[3], "shop::Cart::add"),
        ("free", calls[4], "Cart::weigh"),
        ("kept", calls[5], "shop::twice"),
        ("kept", calls[6], "<Cart as Drop>::drop"),
        ("free", calls[7], "program::small"),
        ("free", calls[8], "program::checked"),
    ] {
        println!("{} {} {}", kind, count, name);
    }
}
