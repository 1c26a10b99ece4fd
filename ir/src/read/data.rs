//! Fills data objects from their `bytes` and `reloc` lines.

use super::directive::{Directive, Says};
use super::error::ReadError;
use super::link::Linker;
use super::outline::Outline;
use crate::{Definition, Reloc};

pub(super) fn initialize(
    linker: &mut Linker,
    file: usize,
    outline: &Outline,
) -> Result<(), ReadError> {
    let pointer_size = u64::from(linker.module.symbols.target().pointer_type().bytes());
    let mut pieces = Vec::new();
    for (at, Directive { name, says }) in &outline.directives {
        let (is_reloc, offset, length) = match says {
            _ if linker.is_preempted(file, name) => continue,
            Says::Bytes { offset, bytes } => (false, *offset, bytes.len() as u64),
            Says::Reloc { offset, .. } => (true, *offset, pointer_size),
            _ => continue,
        };
        let (symbol, size) = (linker.find(file, name))
            .and_then(|symbol| Some((symbol, linker.module.symbols.data(symbol)?.size)))
            .ok_or_else(|| at.error(format!("no `;! data` line defines {name}")))?;
        if offset.saturating_add(length) > size {
            return Err(at.error(format!(
                "{length} bytes at offset {offset} go past the end of {name}, whose size is {size}"
            )));
        }
        pieces.push(((symbol, is_reloc), offset..offset + length, at, says));
    }

    // Lines come in any order, so two of a kind that overlap have no one meaning.
    pieces.sort_by_key(|(group, range, ..)| (*group, range.start));
    for pair in pieces.windows(2) {
        let [(group, range, first, _), (next_group, next, at, _)] = pair else { continue };
        if group == next_group && next.start < range.end {
            return Err(at.error(format!("this overlaps what line {} gives", first.line)));
        }
    }

    for ((symbol, _), range, _, says) in pieces {
        let reloc = match says {
            Says::Reloc { target, addend, .. } => {
                let target = linker.resolve(file, target.clone());
                Some(Reloc { offset: range.start, target, addend: *addend })
            }
            _ => None,
        };
        if let Definition::Data(data) = &mut linker.module.symbols.declarations[symbol].definition {
            if let Says::Bytes { bytes, .. } = says {
                data.set_bytes(range.start, bytes);
            }
            reloc.into_iter().for_each(|reloc| data.add_reloc(reloc));
        }
    }
    Ok(())
}
