// The values of Rust: see test_values.py.
use std::hint::black_box;

#[derive(Clone, Copy)]
pub enum Side {
    Buy,
    Sell,
}

pub struct Order {
    name: String,
    side: Side,
    lots: Vec<u32>,
    pair: (i8, u64),
}

#[inline(never)]
#[no_mangle]
pub fn add(order: &Order, venue: &str, n: i32) {
    black_box((order, venue, n));
    black_box((&order.name, order.side, &order.lots, order.pair));
}

fn main() {
    for i in 0..4 {
        let order = Order {
            name: "n".repeat(10 * i),
            side: if i % 2 == 1 { Side::Sell } else { Side::Buy },
            lots: vec![1, 5 * i as u32],
            pair: (-(i as i8), 7),
        };
        add(&order, &String::from("NYSELSE")[..i + 1], black_box(i as i32));
    }
}
