//! What a `printf` format does with its arguments.

use clipo_analysis::{Base, Pointer};
use clipo_ir::{Body, Symbols};
use cranelift_codegen::ir::Value;

/// A longer format is treated as an unknown one.
const LONGEST_FORMAT: usize = 512;

/// What happens to one argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conversion {
    /// Its value is printed.
    Value,
    /// The string that it points to is printed.
    String,
}

/// The C string at `address`, if that is in read-only data.
pub(crate) fn constant_string(symbols: &Symbols, body: &Body, address: Value) -> Option<Vec<u8>> {
    let Pointer { base: Base::Symbol(symbol), offset } = Pointer::of(body, address) else {
        return None;
    };
    let data = symbols.data(symbol).filter(|data| data.readonly && data.relocs().is_empty())?;
    let offset = u64::try_from(offset).ok().filter(|_| symbols.is_exact(symbol))?;
    let mut text = vec![0; data.size.checked_sub(offset)?.min(LONGEST_FORMAT as u64) as usize];
    data.read_bytes(offset, &mut text);
    text.truncate(text.iter().position(|&byte| byte == 0)?);
    Some(text)
}

/// The conversion for each argument, unless one writes (`%n`), is numbered or is not standard.
pub(crate) fn conversions(format: &[u8]) -> Option<Vec<Conversion>> {
    let mut conversions = Vec::new();
    let mut bytes = format.iter();
    while bytes.any(|&byte| byte == b'%') {
        loop {
            match bytes.next()? {
                b'*' => conversions.push(Conversion::Value),
                byte if b"-+ #'.0123456789hlLjzt".contains(byte) => {}
                b'%' => break,
                b's' => break conversions.push(Conversion::String),
                byte if b"diouxXeEfFgGaAcp".contains(byte) => {
                    break conversions.push(Conversion::Value);
                }
                _ => return None,
            }
        }
    }
    Some(conversions)
}

#[cfg(test)]
mod tests {
    use super::Conversion::{String, Value};
    use super::conversions;

    #[test]
    fn arguments_are_counted_through_widths_and_escapes() {
        assert_eq!(conversions(b"100%% %-*.3s=%llu"), Some(vec![Value, String, Value]));
    }

    #[test]
    fn a_format_that_writes_or_reorders_is_not_understood() {
        for format in [&b"%d%n"[..], b"%2$s", b"%"] {
            assert_eq!(conversions(format), None);
        }
    }
}
