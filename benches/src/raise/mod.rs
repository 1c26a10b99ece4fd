//! Translates a module to LLVM IR, so that `clang` can compile the CLIF that clipo gets.
//!
//! The IR is text for LLVM 19 or later, which declares the intrinsics by itself.
//! `docs/benchmarks.md` says what LLVM may assume, and what is refused.

mod call;
mod function;
mod memory;
mod scalar;
mod vector;

use std::fmt::{self, Write};

use anyhow::{Context, Result, ensure};
use clipo::ir::{DataObject, FunctionAttribute, Linkage, Module, Name, Symbol, Symbols, Target};
use cranelift_codegen::ir::{Endianness, Type, types};

use self::function::Writer;

/// Cranelift's names for the features of x86-64, and LLVM's.
const FEATURES: [(&str, &str); 12] = [
    ("has_sse3", "+sse3"),
    ("has_ssse3", "+ssse3"),
    ("has_sse41", "+sse4.1"),
    ("has_sse42", "+sse4.2"),
    ("has_avx", "+avx"),
    ("has_avx2", "+avx2"),
    ("has_fma", "+fma"),
    ("has_popcnt", "+popcnt"),
    ("has_bmi1", "+bmi"),
    ("has_bmi2", "+bmi2"),
    ("has_lzcnt", "+lzcnt"),
    ("has_cmpxchg16b", "+cx16"),
];

/// The LLVM IR of `module`, which may use the features that its target has.
pub fn raise(module: &Module) -> Result<String> {
    // The body of an import becomes a private function, which LLVM may inline too.
    let mut module = module.clone();
    let mut editor = module.edit();
    editor.name_address_calls();
    editor.call_stand_ins();
    editor.restore_address_calls();
    let symbols = module.symbols();
    let target = symbols.target();
    ensure!(
        target.pointer_type() == types::I64 && target.endianness() == Endianness::Little,
        "only modules for 64-bit little-endian targets are translated"
    );
    let mut out = String::new();
    let mut declared = std::collections::BTreeSet::new();
    for symbol in symbols.iter() {
        if let Some(data) = symbols.data(symbol) {
            write_data(&mut out, symbols, symbol, data)?;
        } else if let Some(body) = module.body(symbol) {
            let text = Writer::new(symbols, body).define(symbol);
            out += &text.with_context(|| format!("in {}", symbols.name(symbol)))?;
        } else if !matches!(symbols.name(symbol), Name::Address(_))
            && declared.insert(linker_name(symbols, symbol))
        {
            write_import(&mut out, symbols, symbol)?;
        }
    }
    writeln!(out, "attributes #0 = {{ nounwind \"target-features\"=\"{}\" }}", features(target))?;
    Ok(out)
}

fn features(target: &Target) -> String {
    let enabled = FEATURES.iter().filter(|(name, _)| target.has_feature(name));
    enabled.map(|&(_, name)| name).collect::<Vec<_>>().join(",")
}

/// The name that `symbol` has in an object file, from either compiler.
pub(crate) fn linker_name(symbols: &Symbols, symbol: Symbol) -> String {
    match (symbols.link_name(symbol), symbols.name(symbol)) {
        (Some(text), _) => text.to_owned(),
        (None, Name::LibCall(libcall)) => cranelift_module::default_libcall_names()(*libcall),
        (None, name) => name.to_string(),
    }
}

fn global(symbols: &Symbols, symbol: Symbol) -> String {
    format!("@\"{}\"", linker_name(symbols, symbol))
}

fn linkage(symbols: &Symbols, symbol: Symbol) -> &'static str {
    match symbols[symbol].linkage {
        Linkage::Local => "internal",
        Linkage::Hidden => "hidden",
        Linkage::Preemptible => "weak",
        _ => "dso_local",
    }
}

/// The attributes of a function that LLVM has words for.
fn attributes(symbols: &Symbols, function: Symbol) -> String {
    let words = [
        (FunctionAttribute::AlwaysInline, " alwaysinline"),
        (FunctionAttribute::NeverInline, " noinline"),
        (FunctionAttribute::Cold, " cold"),
    ];
    words.iter().filter(|it| symbols.has_attribute(function, it.0)).map(|it| it.1).collect()
}

fn write_import(out: &mut String, symbols: &Symbols, import: Symbol) -> fmt::Result {
    let name = global(symbols, import);
    let Some(signature) = &symbols[import].declared_signature else {
        return writeln!(out, "{name} = external global i8");
    };
    let params = list(signature.params.iter().map(|param| type_name(param.value_type)));
    let result = call::result_type(signature);
    writeln!(out, "declare {result} {name}({params}){}", attributes(symbols, import))
}

/// A packed record of runs of bytes, with an address for each relocation.
fn write_data(
    out: &mut String,
    symbols: &Symbols,
    symbol: Symbol,
    data: &DataObject,
) -> fmt::Result {
    let bytes = |from: u64, to: u64| {
        let ty = format!("[{} x i8]", to - from);
        if data.is_zeroed() {
            return Typed::new(ty, "zeroinitializer");
        }
        let mut bytes = vec![0; (to - from) as usize];
        data.read_bytes(from, &mut bytes);
        let escaped: String = bytes.iter().map(|byte| format!("\\{byte:02X}")).collect();
        Typed::new(ty, format!("c\"{escaped}\""))
    };
    let mut fields = Vec::new();
    let mut end = 0;
    for reloc in data.relocs() {
        let base = global(symbols, reloc.target);
        let address = format!("getelementptr (i8, ptr {base}, i64 {})", reloc.addend);
        fields.extend([bytes(end, reloc.offset), Typed::new("ptr", address)]);
        end = reloc.offset + 8;
    }
    fields.push(bytes(end, data.padded_size().max(1)));
    writeln!(
        out,
        "{} = {} {}{} <{{{}}}> <{{{}}}>, align {}",
        global(symbols, symbol),
        linkage(symbols, symbol),
        if data.tls { "thread_local " } else { "" },
        if data.readonly { "constant" } else { "global" },
        list(fields.iter().map(|field| &field.ty)),
        list(&fields),
        data.align
    )
}

/// An operand of LLVM's. It prints as its type and then its name or literal.
#[derive(Clone, Debug, Default)]
struct Typed {
    ty: String,
    text: String,
}

impl Typed {
    fn new(ty: impl Into<String>, text: impl ToString) -> Self {
        Self { ty: ty.into(), text: text.to_string() }
    }

    /// `number` as a constant of type `ty`, in each lane of a vector.
    fn constant(ty: Type, number: impl fmt::Display) -> Self {
        match ty.is_vector() {
            true => {
                Self::new(type_name(ty), format!("splat ({} {number})", type_name(ty.lane_type())))
            }
            false => Self::new(type_name(ty), number),
        }
    }
}

impl fmt::Display for Typed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.ty, self.text)
    }
}

fn type_name(ty: Type) -> String {
    let lane = match ty.lane_type() {
        types::F16 => "half".into(),
        types::F32 => "float".into(),
        types::F64 => "double".into(),
        types::F128 => "fp128".into(),
        lane => lane.to_string(),
    };
    with_lanes(ty, &lane)
}

/// The type with as many lanes as `ty`, each a `lane`.
fn with_lanes(ty: Type, lane: &str) -> String {
    if ty.is_vector() { format!("<{} x {lane}>", ty.lane_count()) } else { lane.to_owned() }
}

fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
