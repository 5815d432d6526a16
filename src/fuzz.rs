//! Seeded random input, and damage to it, for the unit and the integration tests.

use fastrand::Rng;
use serde_json::{Value, json};

/// A generator for each of the first `usual` seeds, or for those in `LATTICE_SEEDS=FROM..TO`.
/// The last seed that a failed test has printed is the one that failed.
pub fn seeds(usual: u64) -> impl Iterator<Item = (u64, Rng)> {
    let range = std::env::var("LATTICE_SEEDS").map_or(0..usual, |range| {
        let (from, to) = range.split_once("..").expect("LATTICE_SEEDS is FROM..TO");
        from.parse().unwrap()..to.parse().unwrap()
    });
    range.inspect(|seed| println!("seed {seed}")).map(|seed| (seed, Rng::with_seed(seed)))
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

/// What parsers trip over.
const AWKWARD: [&str; 32] = [
    "{", "}", "[", "]", "\"", "\\", ",", ":", " ", "\n", "\r\n", "\t", "\0", ".", "?", "(", "*",
    "$", "```", "é", "İ", "ß", "日本", "😀", "\u{feff}", "\u{a0}", "null", "-1", "1e999", "data: ",
    "word", "Word",
];

pub fn text(rng: &mut Rng) -> String {
    (0..rng.usize(..12)).map(|_| pick(rng, &AWKWARD)).collect()
}

pub fn value(rng: &mut Rng, depth: u8) -> Value {
    match rng.u8(..if depth == 0 { 4 } else { 6 }) {
        0 => pick(rng, &[json!(null), json!(true), json!(false)]),
        1 => pick(
            rng,
            &[json!(0), json!(1), json!(-1), json!(0.5), json!(u32::MAX), json!(u64::MAX)],
        ),
        2 | 3 => text(rng).into(),
        4 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..4)).map(|_| (text(rng), value(rng, depth - 1))).collect(),
    }
}

/// Cuts off, drops, repeats, overwrites or inserts some bytes.
pub fn damage_bytes(rng: &mut Rng, bytes: &mut Vec<u8>) {
    let from = rng.usize(..=bytes.len());
    let to = bytes.len().min(from + rng.usize(1..40));
    match rng.u8(..5) {
        0 => bytes.truncate(from),
        1 => drop(bytes.drain(from..to)),
        2 => drop(bytes.splice(from..from, bytes[from..to].to_vec())),
        3 => bytes[from..to].iter_mut().take(2).for_each(|byte| *byte = rng.u8(..)),
        _ => drop(bytes.splice(from..from, text(rng).into_bytes())),
    }
}

/// Changes one part of `whole`, mostly into another of its type, which a parser is likelier to let in.
pub fn damage_value(rng: &mut Rng, whole: &mut Value) {
    match whole {
        Value::Array(items) if !items.is_empty() => {
            let (at, other) = (rng.usize(..items.len()), rng.usize(..items.len()));
            match rng.u8(..12) {
                0 => drop(items.remove(at)),
                1 => items.insert(other, items[at].clone()),
                2 => items.swap(at, other),
                _ => damage_value(rng, &mut items[at]),
            }
        }
        Value::Object(fields) if !fields.is_empty() && rng.u8(..20) > 0 => {
            let name = fields.keys().nth(rng.usize(..fields.len())).unwrap().clone();
            match rng.u8(..12) {
                0 => drop(fields.shift_remove(&name)),
                _ => damage_value(rng, &mut fields[&name]),
            }
        }
        Value::Number(_) if rng.u8(..8) > 0 => {
            *whole = if rng.u8(..4) > 0 { rng.u64(..12) } else { u64::MAX >> rng.u8(..64) }.into()
        }
        _ => *whole = value(rng, 2),
    }
}
