//! The tables by which an exception, a debugger or a profiler gets past a frame.
//!
//! `cranelift-object` writes them only for functions that it compiles itself, one at a time.

use cranelift_codegen::gimli::write::{
    Address, EhFrame, EndianVec, FrameTable, RelocateWriter, Relocation as FrameRelocation,
};
use cranelift_codegen::gimli::{self, RunTimeEndian};
use cranelift_codegen::ir::Endianness;
use cranelift_codegen::isa::TargetIsa;
use cranelift_codegen::isa::unwind::{UnwindInfo, systemv, winarm64};
use cranelift_module::FuncId;
use cranelift_object::ObjectProduct;
use cranelift_object::object::write::{
    Object, Relocation, SectionId, StandardSection, Symbol, SymbolId, SymbolSection,
};
use cranelift_object::object::{
    Architecture, BinaryFormat, RelocationEncoding, RelocationFlags, RelocationKind, SectionKind,
    SymbolFlags, SymbolKind, SymbolScope, macho,
};

use super::error::CompileError;

pub(super) fn add_tables(
    product: &mut ObjectProduct,
    isa: &dyn TargetIsa,
    frames: &[(FuncId, UnwindInfo)],
) -> Result<(), CompileError> {
    let mut dwarf = Vec::new();
    let mut windows = Vec::new();
    for (id, info) in frames {
        let function = product.function_symbol(*id);
        match info {
            UnwindInfo::SystemV(info) => dwarf.push((function, info)),
            UnwindInfo::WindowsX64(info) => {
                let mut record = vec![0; info.emit_size()];
                info.emit(&mut record);
                windows.push((function, record));
            }
            UnwindInfo::WindowsArm64(info) => {
                let size = product.object.symbol(function).size;
                windows.push((function, arm64_record(info, size)?));
            }
            _ => {}
        }
    }
    add_eh_frame(&mut product.object, isa, &dwarf)?;
    add_pdata(&mut product.object, &windows)
}

/// The bytes of `.eh_frame`, and the addresses that are missing from them.
struct FrameSection {
    bytes: EndianVec<RunTimeEndian>,
    relocations: Vec<FrameRelocation>,
}

impl RelocateWriter for FrameSection {
    type Writer = EndianVec<RunTimeEndian>;

    fn writer(&self) -> &Self::Writer {
        &self.bytes
    }

    fn writer_mut(&mut self) -> &mut Self::Writer {
        &mut self.bytes
    }

    fn relocate(&mut self, relocation: FrameRelocation) {
        self.relocations.push(relocation);
    }
}

fn add_eh_frame(
    object: &mut Object,
    isa: &dyn TargetIsa,
    frames: &[(SymbolId, &systemv::UnwindInfo)],
) -> Result<(), CompileError> {
    let Some(mut cie) = isa.create_systemv_cie().filter(|_| !frames.is_empty()) else {
        return Ok(());
    };
    let is_macho = object.format() == BinaryFormat::MachO;
    // Relative addresses need no work from the loader. Mach-O's linkers expect them to be whole words.
    let width = if is_macho { gimli::DW_EH_PE_absptr } else { gimli::DW_EH_PE_sdata4 };
    cie.fde_address_encoding = gimli::DW_EH_PE_pcrel | width;
    let mut table = FrameTable::default();
    let cie = table.add_cie(cie);
    for (symbol, (_, info)) in frames.iter().enumerate() {
        table.add_fde(cie, info.to_fde(Address::Symbol { symbol, addend: 0 }));
    }
    let bytes = EndianVec::new(match isa.endianness() {
        Endianness::Little => RunTimeEndian::Little,
        Endianness::Big => RunTimeEndian::Big,
    });
    let mut written = EhFrame(FrameSection { bytes, relocations: Vec::new() });
    table.write_eh_frame(&mut written).map_err(CompileError::new)?;

    let section = object.section_id(StandardSection::EhFrame);
    object.append_section_data(section, written.0.bytes.slice(), isa.pointer_bytes().into());
    let addresses = written.0.relocations.iter().zip(frames);
    let addresses = addresses.map(|(it, &(function, _))| (it.offset as u64, it.size * 8, function));
    if is_macho && object.architecture() == Architecture::X86_64 {
        return subtract_on_macho(object, section, addresses.collect());
    }
    for (offset, size, function) in addresses {
        // Mach-O's linker moves each function on its own, so only its symbol can name it.
        let target = if is_macho { (function, 0) } else { place_of(object, function) };
        relocate(object, (section, offset), RelocationKind::Relative, size, target)?;
    }
    Ok(())
}

/// x86-64 Mach-O has no relative relocation for data. A pair says `function - section - offset`.
fn subtract_on_macho(
    object: &mut Object,
    section: SectionId,
    addresses: Vec<(u64, u8, SymbolId)>,
) -> Result<(), CompileError> {
    let start = object.add_symbol(Symbol {
        name: b"EH_frame0".into(),
        value: 0,
        size: 0,
        kind: SymbolKind::Data,
        scope: SymbolScope::Compilation,
        weak: false,
        section: SymbolSection::Section(section),
        flags: SymbolFlags::None,
    });
    // The writer would turn an ascending list round, and each pair with it.
    for (offset, _, function) in addresses.into_iter().rev() {
        for (r_type, symbol, addend) in [
            (macho::X86_64_RELOC_SUBTRACTOR, start, 0),
            (macho::X86_64_RELOC_UNSIGNED, function, -(offset as i64)),
        ] {
            let flags = RelocationFlags::MachO { r_type, r_pcrel: false, r_length: 3 };
            let relocation = Relocation { offset, symbol, addend, flags };
            object.add_relocation(section, relocation).map_err(CompileError::new)?;
        }
    }
    Ok(())
}

/// `.xdata` has a record for each function, and `.pdata` says which code that is for.
fn add_pdata(object: &mut Object, records: &[(SymbolId, Vec<u8>)]) -> Result<(), CompileError> {
    if records.is_empty() {
        return Ok(());
    }
    let xdata = object.add_section(Vec::new(), b".xdata".into(), SectionKind::ReadOnlyData);
    let pdata = object.add_section(Vec::new(), b".pdata".into(), SectionKind::ReadOnlyData);
    for (function, record) in records {
        let (text, start) = place_of(object, *function);
        let end = (object.architecture() == Architecture::X86_64)
            .then(|| (text, start + object.symbol(*function).size));
        let record = (object.section_symbol(xdata), object.append_section_data(xdata, record, 4));
        for target in [Some((text, start)), end, Some(record)].into_iter().flatten() {
            let offset = object.append_section_data(pdata, &[0; 4], 4);
            relocate(object, (pdata, offset), RelocationKind::ImageOffset, 32, target)?;
        }
    }
    Ok(())
}

/// Cranelift gives only the codes, without their end. They follow the function's length and their own.
fn arm64_record(info: &winarm64::UnwindInfo, size: u64) -> Result<Vec<u8>, CompileError> {
    const END: u8 = 0xe4;
    const MAX_INSTRUCTIONS: u64 = 1 << 18;
    if size / 4 >= MAX_INSTRUCTIONS {
        return Err(CompileError::new("a function of over 1 MiB cannot be unwound on Windows"));
    }
    let words = u32::from(info.code_words());
    // The long form of the header, which has room for any number of codes.
    let header = [(size / 4) as u32, (words + 1) << 16];
    let mut codes = vec![0; 4 * words as usize];
    info.emit(&mut codes);
    codes.extend([END; 4]);
    Ok(header.into_iter().flat_map(u32::to_le_bytes).chain(codes).collect())
}

/// A function's section and its offset there. Its own symbol may come to mean another definition.
fn place_of(object: &mut Object, function: SymbolId) -> (SymbolId, u64) {
    object.symbol_section_and_offset(function).expect("the function is defined")
}

fn relocate(
    object: &mut Object,
    (section, offset): (SectionId, u64),
    kind: RelocationKind,
    size: u8,
    (symbol, addend): (SymbolId, u64),
) -> Result<(), CompileError> {
    let flags = RelocationFlags::Generic { kind, encoding: RelocationEncoding::Generic, size };
    let relocation = Relocation { offset, symbol, addend: addend as i64, flags };
    object.add_relocation(section, relocation).map_err(CompileError::new)
}
