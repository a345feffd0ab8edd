// Each function is called as many times as main() says.
use std::hint::black_box;

mod shop {
    use std::hint::black_box;

    pub struct Cart(pub u64);

    pub trait Priced {
        fn price(&self) -> u64;
    }

    impl Cart {
        #[inline(never)]
        pub fn add(&mut self, n: u64) {
            self.0 = black_box(self.0 + n);
        }
    }

    impl Priced for Cart {
        #[inline(never)]
        fn price(&self) -> u64 {
            black_box(self.0) * 3
        }
    }

    #[inline(never)]
    pub fn twice<T: std::ops::Add<Output = T> + Copy>(n: T) -> T {
        black_box(n) + n
    }

    #[inline(always)]
    pub fn folded(cart: &mut Cart) {
        cart.add(7);
    }
}

fn main() {
    use shop::Priced;
    let mut cart = shop::Cart(0);
    for n in 0..black_box(3) {
        cart.add(n);
    }
    for _ in 0..black_box(4) {
        black_box(cart.price());
    }
    for _ in 0..black_box(5) {
        black_box((shop::twice(black_box(1u8)), shop::twice(black_box(1u64))));
    }
    for _ in 0..black_box(6) {
        shop::folded(&mut cart);
    }
}
