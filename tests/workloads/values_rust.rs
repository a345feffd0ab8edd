// The values of Rust: see test_values.py.
use std::hint::black_box;

#[derive(Clone, Copy)]
pub enum Side {
    Buy,
    Sell,
}

pub enum Price {
    Market,
    Limit(u32),
    Stop { at: i16 },
}

// Its tag is a niche in the String.
pub enum Note {
    Absent,
    Text(String),
    Lost,
}

pub struct Order {
    price: Price,
    note: Note,
    limit: Option<u64>,
    client: Option<String>,
    parent: Option<Box<(u8, i32)>>,
    checked: Result<u8, i32>,
    name: String,
    side: Side,
    lots: Vec<u32>,
    pair: (i8, u64),
}

#[inline(never)]
#[no_mangle]
pub fn add(order: &Order, venue: &str, n: i32) {
    black_box((order, venue, n));
    black_box((&order.price, &order.note, order.limit, &order.client, &order.parent, order.checked));
    black_box((&order.name, order.side, &order.lots, order.pair));
}

fn main() {
    for i in 0..4 {
        let order = Order {
            price: match i {
                0 => Price::Market,
                3 => Price::Stop { at: -3 },
                _ => Price::Limit(i as u32),
            },
            note: match i {
                0 => Note::Absent,
                3 => Note::Lost,
                _ => Note::Text(i.to_string()),
            },
            limit: (i > 1).then_some(i as u64),
            client: (i % 2 == 1).then(|| "c".repeat(i)),
            parent: (i == 2).then(|| Box::new((1, 22))),
            checked: if i < 2 { Ok(1) } else { Err(-5) },
            name: "n".repeat(10 * i),
            side: if i % 2 == 1 { Side::Sell } else { Side::Buy },
            lots: vec![1, 5 * i as u32],
            pair: (-(i as i8), 7),
        };
        add(&order, &String::from("NYSELSE")[..i + 1], black_box(i as i32));
    }
}
