//! Moves a program of the corpus, which was lowered for x86-64, to another processor.
//!
//! Its data is little-endian, and so is code that depends on it. For s390x every access therefore says
//! so, the addresses in its data are swapped as it starts, and `port.c` swaps what the C library shares.

use std::collections::HashSet;
use std::fmt::Write;
use std::io;
use std::path::Path;

use clipo_tests::Arch;
use cranelift_codegen::ir::Opcode;

/// The text of the program for `arch`.
pub(crate) fn to(arch: Arch, text: &str) -> String {
    let text = text.replacen("target x86_64\n", &arch.header(), 1);
    let text = if arch.extends_arguments() { extend_integers(&text) } else { text };
    if arch == Arch::S390x { make_little_endian(&text) } else { text }
}

pub(crate) fn link(arch: Arch, object: &Path, executable: &Path) -> io::Result<()> {
    let mut wrapped = vec!["vsnprintf", "vfprintf"];
    match arch {
        Arch::Riscv64 => wrapped.extend(["_setjmp", "longjmp"]),
        Arch::S390x => wrapped.extend(
            "main strtod frexp localeconv \
             __ctype_b_loc __ctype_tolower_loc __ctype_toupper_loc"
                .split_whitespace(),
        ),
        Arch::X86_64 | Arch::Aarch64 => {}
    }
    let wraps = format!("-Wl,--wrap={}", wrapped.join(",--wrap="));
    arch.build(include_str!("port.c"), &[&object.to_string_lossy(), &wraps], executable)
}

fn extend_integers(text: &str) -> String {
    let port = |line: &str| match line.split_once('(') {
        Some((start, rest)) if start.starts_with("function ") || start.starts_with("    sig") => {
            format!("{start}({}\n", rest.replace("i32", "i32 sext"))
        }
        _ => format!("{line}\n"),
    };
    text.lines().map(port).collect()
}

fn make_little_endian(text: &str) -> String {
    let relocs: Vec<_> = (text.lines())
        .filter_map(|line| line.strip_prefix(";! reloc ")?.split(' ').next()?.split_once('+'))
        .collect();
    let with_relocs: HashSet<_> = relocs.iter().map(|&(name, _)| name).collect();
    let mut ported = String::new();
    for line in text.lines() {
        let mut words: Vec<_> = line.split(' ').collect();
        if line.starts_with(";! data ") && with_relocs.contains(words[2]) {
            words.retain(|&word| word != "readonly");
        } else if let Some(at) = words.iter().position(|word| is_access(word)) {
            words.insert(at + 1, "little");
        }
        let line = match words.last() {
            Some(&("%stdin" | "%stdout" | "%stderr")) => {
                words.join(" ").replace("%std", "%little_std")
            }
            _ => words.join(" "),
        };
        ported += &(line + "\n");
    }

    let mut globals = String::new();
    let mut code = String::new();
    for (index, (name, offset)) in relocs.iter().enumerate() {
        let [data, word] = [2 * index, 2 * index + 1];
        writeln!(globals, "    gv{index} = symbol colocated {name}").unwrap();
        writeln!(code, "    v{data} = symbol_value.i64 gv{index}").unwrap();
        writeln!(code, "    v{word} = load.i64 notrap big v{data}+{offset}").unwrap();
        writeln!(code, "    store notrap little v{word}, v{data}+{offset}").unwrap();
    }
    format!(
        "{ported}function %swap_addresses() system_v {{\n{globals}block0:\n{code}    return\n}}\n"
    )
}

fn is_access(word: &str) -> bool {
    let opcode = word.split('.').next().and_then(|name| name.parse::<Opcode>().ok());
    opcode.is_some_and(|opcode| opcode.can_load() || opcode.can_store())
}
