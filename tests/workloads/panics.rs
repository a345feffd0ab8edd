// Of 30 calls of order(), every third is left by a panic.
use std::panic;

struct Receipt(usize);

impl Drop for Receipt {
    fn drop(&mut self) {
        println!("receipt {}", self.0);
    }
}

#[inline(never)]
fn order(number: usize) -> usize {
    let receipt = Receipt(number);
    if number % 3 == 2 {
        panic!("refused {}", number);
    }
    receipt.0 * 2
}

fn main() {
    panic::set_hook(Box::new(|_| println!("panicked")));
    let calls = 29 + std::env::args().count();
    let sum: usize = (0..calls).filter_map(|n| panic::catch_unwind(|| order(n)).ok()).sum();
    println!("sum {}", sum);
    std::process::exit(3);
}
