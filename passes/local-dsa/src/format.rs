//! What a `printf` format does with its arguments.

use clipo_analysis::{Base, Pointer};
use clipo_ir::{Body, Symbols};
use cranelift_codegen::ir::{Type, Value, types};

/// A longer format is treated as an unknown one.
const LONGEST_FORMAT: usize = 512;

/// What happens to one argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conversion {
    /// Its value is printed as an integer.
    Integer,
    /// Its value is printed as a `double`.
    Double,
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

/// The conversion for each argument, unless one writes (`%n`), is numbered, takes a `long double`
/// or is not standard.
pub(crate) fn conversions(format: &[u8]) -> Option<Vec<Conversion>> {
    let mut conversions = Vec::new();
    let mut bytes = format.iter();
    while bytes.any(|&byte| byte == b'%') {
        loop {
            match bytes.next()? {
                b'*' => conversions.push(Conversion::Integer),
                byte if b"-+ #'.0123456789hljzt".contains(byte) => {}
                b'%' => break,
                b's' => break conversions.push(Conversion::String),
                byte if b"diouxXcp".contains(byte) => break conversions.push(Conversion::Integer),
                byte if b"eEfFgGaA".contains(byte) => break conversions.push(Conversion::Double),
                _ => return None,
            }
        }
    }
    Some(conversions)
}

/// Whether each conversion surely takes the argument at its own position.
///
/// Cranelift has no variadic calls, so a front end puts arguments where the callee will look: it pads
/// the registers (Apple's AArch64), passes floats as integers (Windows, RISC-V), or lists the floats
/// apart (System V). Each of those changes the count or the types. A list that has exactly the format's
/// is either in order or of no use under any convention.
pub(crate) fn are_in_order(
    conversions: &[Conversion],
    args: impl ExactSizeIterator<Item = Type>,
    word: u32,
) -> bool {
    args.len() == conversions.len()
        && args.zip(conversions).all(|(ty, conversion)| match conversion {
            Conversion::Integer => ty.is_int() && ty.bytes() <= word,
            Conversion::Double => ty == types::F64,
            Conversion::String => ty.is_int() && ty.bytes() == word,
        })
}

#[cfg(test)]
mod tests {
    use super::Conversion::{Integer, String};
    use super::conversions;

    #[test]
    fn arguments_are_counted_through_widths_and_escapes() {
        assert_eq!(conversions(b"100%% %-*.3s=%llu"), Some(vec![Integer, String, Integer]));
    }

    #[test]
    fn a_format_that_writes_or_reorders_is_not_understood() {
        for format in [&b"%d%n"[..], b"%2$s", b"%"] {
            assert_eq!(conversions(format), None);
        }
    }
}
