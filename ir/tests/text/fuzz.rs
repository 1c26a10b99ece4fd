//! Seeded properties of the reader and the writer. `FUZZ_ROUNDS=N` runs more rounds.

use std::collections::BTreeMap;

use clipo_ir::Module;
use fastrand::Rng;

use crate::{OLD, TODAY, parse, symbol, written};

const SPLINTERS: [&str; 24] = [
    "\n",
    "\"",
    ";",
    ";! ",
    "{",
    "}",
    "(",
    ")",
    "!",
    "=",
    "%",
    "-",
    "+",
    ".",
    "é",
    "\r",
    "@",
    "mt0",
    "0",
    "4294967295",
    "18446744073709551616",
    "function",
    "userextname3",
    "target x86_64\n",
];

fn seeds(default: u64) -> impl Iterator<Item = Rng> {
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(default, |text| text.parse().unwrap());
    (0..rounds).map(Rng::with_seed)
}

fn mutate(text: &str, rng: &mut Rng) -> String {
    let separators: &[char] = if rng.bool() { &['\n'] } else { &[' ', '\n', '.', '+', '(', '='] };
    let mut parts: Vec<_> = text.split_inclusive(separators).collect();
    for _ in 0..rng.usize(1..4) {
        let at = rng.usize(..parts.len());
        let other = rng.usize(..parts.len());
        match rng.u8(..9) {
            0 | 1 => parts[at] = "",
            2 | 3 => parts[at] = parts[other],
            4 | 5 => parts.insert(at, SPLINTERS[rng.usize(..SPLINTERS.len())]),
            6 => parts.insert(at, parts[other]),
            7 => parts.swap(at, other),
            _ => parts.truncate(at + 1),
        }
    }
    parts.concat()
}

#[test]
fn damaged_text_is_refused_at_one_of_its_lines_or_is_written_back() {
    let mut read = 0;
    let mut refused = 0;
    for mut rng in seeds(3000) {
        let text = mutate(if rng.bool() { TODAY } else { OLD }, &mut rng);
        match Module::parse("fuzz.clif", &text) {
            Ok(module) => {
                module.verify().unwrap();
                written(&module);
                read += 1;
            }
            Err(error) => {
                let lines = 1..=text.split(['\n', '\r']).count();
                assert!(lines.contains(&(error.place.line as usize)), "{error}\n{text}");
                refused += 1;
            }
        }
    }
    assert!(read > 100 && refused > 100, "{read} were read and {refused} refused");
}

#[test]
fn directives_in_any_order_give_the_same_bytes() {
    for mut rng in seeds(200) {
        let size = rng.u64(1..400);
        let mut lines = vec![format!(";! data %d size={size} align=1")];
        let mut bytes = BTreeMap::new();
        let mut offset = rng.u64(..8);
        while offset < size {
            let run: Vec<_> =
                (offset..size).take(rng.usize(1..100)).map(|at| (at, rng.u8(..))).collect();
            let hex: String = run.iter().map(|(_, byte)| format!("{byte:02X}")).collect();
            lines.push(format!(";! bytes %d+{offset} {hex}"));
            offset += run.len() as u64 + rng.u64(..3);
            bytes.extend(run);
        }
        rng.shuffle(&mut lines);
        let module = parse(&written(&parse(&lines.join("\n"))));
        let mut actual = vec![0xee; size as usize];
        module.symbols().data(symbol(&module, "%d")).unwrap().read_bytes(0, &mut actual);
        let expected: Vec<_> = (0..size).map(|at| bytes.get(&at).copied().unwrap_or(0)).collect();
        assert_eq!(actual, expected);
    }
}
