//! work() counts and sorts words, through trait objects, closures and generics.
use std::collections::BTreeMap;

/// Hides a value from the optimiser. Debian's compiler has no `std::hint::black_box`.
fn opaque<T: Copy>(value: T) -> T {
    unsafe { std::ptr::read_volatile(&value) }
}

trait Speller {
    fn spell(&self, number: u64) -> String;
}

struct Decimal;
struct Hexadecimal(usize);

impl Speller for Decimal {
    fn spell(&self, number: u64) -> String {
        format!("{}", number % 89)
    }
}

impl Speller for Hexadecimal {
    fn spell(&self, number: u64) -> String {
        format!("{:01$x}", number % 251, self.0)
    }
}

#[inline(never)]
fn depth_of(number: u64) -> u64 {
    if number < 2 {
        return 1;
    }
    opaque(depth_of(number / 2)) + 1
}

#[no_mangle]
#[inline(never)]
pub fn work(words: u64) -> usize {
    let spellers: [Box<dyn Speller>; 2] = [Box::new(Decimal), Box::new(Hexadecimal(4))];
    let mut counts = BTreeMap::new();
    for i in 0..words {
        *counts.entry(opaque(&spellers)[i as usize % 2].spell(i * i)).or_insert(0) += depth_of(i);
    }
    let mut sorted: Vec<_> = counts.into_iter().collect();
    sorted.sort_by(|a, b| b.1.cmp(&a.1));
    sorted.len()
}

fn main() {
    println!("{}", work(opaque(2000)));
}
