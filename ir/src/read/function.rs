//! One function, through Cranelift's reader and verifier.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::str::FromStr;
use std::sync::Arc;

use cranelift_codegen::entity::packed_option::ReservedValue;
use cranelift_codegen::entity::{EntityRef, SecondaryMap};
use cranelift_codegen::ir::entities::AnyEntity;
use cranelift_codegen::ir::{ConstantPool, Function, Inst, InstructionData, SourceLoc, Type};
use cranelift_reader::{ParseOptions, SourceMap, parse_test};
use rustc_hash::FxHashMap;

use super::directive;
use super::error::ReadError;
use super::outline::FunctionText;
use super::source::At;
use super::upgrade::{Mends, TrapCodes, Upgraded, mend, needs_shortcuts, upgrade};
use crate::body::count_srclocs_from_zero;
use crate::trivia::run_line_callee;
use crate::verify::Verifier;
use crate::{Body, Name, TypeTag};

/// A verified function whose names have no symbols yet.
pub(super) struct ReadFunction<'t> {
    pub(super) body: Box<Body>,
    pub(super) name: Name,
    /// From the `; symbol NAME` comment of rustc_codegen_cranelift.
    pub(super) link_name: Option<Arc<str>>,
    /// The `; run:` and `; print:` lines between its braces.
    pub(super) run_lines: Vec<(At<'t>, &'t str)>,
}

impl ReadFunction<'_> {
    /// A function with no blocks only declares its name.
    pub(super) fn is_defined(&self) -> bool {
        self.body.func.layout.entry_block().is_some()
    }
}

/// What the reading of all functions shares.
pub(super) struct Shared<'a> {
    pub(super) pointer_type: Type,
    pub(super) verifier: Verifier<'a>,
    pub(super) trap_codes: TrapCodes<'a>,
}

pub(super) fn read<'t>(
    source: &FunctionText<'t>,
    shared: &Shared,
) -> Result<ReadFunction<'t>, ReadError> {
    // The reader asserts, where it should report, on a few kinds of malformed text.
    let body =
        catch_unwind(AssertUnwindSafe(|| read_body(source, shared))).map_err(|panic| {
            let cause = panic_message(&*panic);
            source.at.error(format!("Cranelift's reader gave up on this function: {cause}"))
        })??;
    let name = Name::of_function(&body.func);
    // In text, `%Memcpy` is the same name wherever it stands.
    let name = if let Name::Text(text) = &name { Name::of_identifier(text) } else { name };
    let mut function = ReadFunction { body, name, link_name: None, run_lines: Vec::new() };
    if source.text.contains(';') {
        read_comments(source, &mut function)?;
    }
    Ok(function)
}

fn read_body(source: &FunctionText, shared: &Shared) -> Result<Box<Body>, ReadError> {
    let pointer_type = shared.pointer_type;
    let (mut func, map, mends) = parse_any_version(source, shared)?;
    let line_of = |entity| Some(source.at.down(map.location(entity)?.line_number - 1));
    let mut lines = SecondaryMap::with_capacity(func.dfg.num_insts());
    for inst in (0..func.dfg.num_insts()).map(Inst::new) {
        lines[inst] = line_of(inst.into()).map_or(0, |at| at.line);
    }
    restore_srclocs(&mut func, source, &lines);
    let had_gaps = close_gaps(&mut func, &map);
    for (result, lack) in mends {
        let Some(inst) = func.dfg.value_def(result).inst() else { continue };
        let at = At { line: lines[inst], ..source.at };
        let first_new = func.dfg.num_insts();
        mend(&mut func, inst, lack, pointer_type).map_err(|cause| at.error(cause))?;
        (first_new..func.dfg.num_insts()).for_each(|new| lines[Inst::new(new)] = at.line);
    }

    shared.verifier.check(&func).map_err(|(entity, cause)| {
        let at = match entity {
            AnyEntity::Inst(inst) if lines[inst] != 0 => At { line: lines[inst], ..source.at },
            _ => line_of(entity).unwrap_or(source.at),
        };
        at.error(format!("{} is invalid: {cause}", func.name))
    })?;

    let mut body = Box::new(Body::unresolved(func));
    body.place = Some(source.at.place());
    body.lines = lines;
    body.is_as_read = !had_gaps;
    Ok(body)
}

/// Parses the function, and says what its upgraded instructions still lack.
fn parse_any_version(
    source: &FunctionText,
    shared: &Shared,
) -> Result<(Function, SourceMap, Mends), ReadError> {
    let report = |(lines, cause): Fault| source.at.down(lines).error(cause);
    // The reader refuses every old form, but it misreads a lost name.
    if !(source.text.contains("userextname") || needs_shortcuts(source.text))
        && let Ok((func, map)) = parse(source, source.text)
    {
        return Ok((func, map, Vec::new()));
    }
    let pointer_type = shared.pointer_type;
    let Upgraded { text, mends, names } = upgrade(source, pointer_type, &shared.trap_codes)?;
    let (mut func, map) = parse(source, &text).map_err(report)?;
    for name in names {
        func.declare_imported_user_function(name);
    }
    Ok((func, map, mends))
}

/// How many lines into a function the reader stopped, and why. Old text has one in every function,
/// which is too many to make a [`ReadError`] of each.
type Fault = (usize, String);

/// Parses `text`, which has the lines of `source`.
fn parse(source: &FunctionText, text: &str) -> Result<(Function, SourceMap), Fault> {
    let options = ParseOptions {
        default_calling_convention: source.default_convention,
        ..ParseOptions::default()
    };
    let mut file = parse_test(text, options)
        .map_err(|error| (error.location.line_number.saturating_sub(1), error.message))?;
    match (file.functions.pop(), file.functions.is_empty()) {
        (Some((func, details)), true) => Ok((func, details.map)),
        _ => Err((0, "a string in this function does not end on its line".into())),
    }
}

/// Sets again the one source location that the reader drops: see [`count_srclocs_from_zero`].
fn restore_srclocs(func: &mut Function, source: &FunctionText, lines: &SecondaryMap<Inst, u32>) {
    let Some(base) = count_srclocs_from_zero(func) else { return };
    let dropped = SourceLoc::new(base.bits().wrapping_sub(1));
    let spelling = format!("{dropped} ");
    if source.text.contains(&spelling) {
        let texts: Vec<_> = source.text.lines().collect();
        for (inst, &line) in lines.iter() {
            if texts[(line - source.at.line) as usize].contains(&spelling) {
                func.set_srcloc(inst, dropped);
            }
        }
    }
}

/// Makes harmless what the reader leaves where numbers are skipped. Returns whether it left any.
///
/// It declares nameless callees and symbols there. Each becomes a copy of the last declaration,
/// which is real. A gap among constants would make the pool hand out a number twice.
fn close_gaps(func: &mut Function, map: &SourceMap) -> bool {
    let mut had_gaps = func.dfg.signatures.keys().any(|signature| !map.contains_sig(signature));
    if let Some(last) = func.dfg.ext_funcs.values().next_back().cloned() {
        for callee in func.dfg.ext_funcs.values_mut().filter(|f| f.signature.is_reserved_value()) {
            *callee = last.clone();
            had_gaps = true;
        }
    }
    if let Some(last) = func.global_values.values().next_back().cloned() {
        for (_, global) in func.global_values.iter_mut().filter(|(gv, _)| !map.contains_gv(*gv)) {
            *global = last.clone();
            had_gaps = true;
        }
    }
    if func.dfg.constants.iter().any(|(handle, _)| handle.index() >= func.dfg.constants.len()) {
        let dfg = &mut func.dfg;
        let sparse = std::mem::replace(&mut dfg.constants, ConstantPool::new());
        for inst in (0..dfg.num_insts()).map(Inst::new) {
            if let InstructionData::UnaryConst { constant_handle, .. } = &mut dfg.insts[inst] {
                *constant_handle = dfg.constants.insert(sparse.get(*constant_handle).clone());
            }
        }
    }
    had_gaps
}

fn read_comments<'t>(
    source: &FunctionText<'t>,
    function: &mut ReadFunction<'t>,
) -> Result<(), ReadError> {
    let mut tags = FxHashMap::default();
    for (index, line) in source.text.lines().enumerate() {
        let Some(start) = line.find(';') else { continue };
        let at = source.at.down(index);
        let comment = line[start..].trim_end();
        directive::refuse_if_misplaced(at, comment)?;
        if let Some(text) = comment.strip_prefix(";! tag ") {
            let text = text.split(';').next().unwrap_or_default().trim();
            tags.insert(at.line, TypeTag::from_str(text).map_err(|e| at.error(e.to_string()))?);
        } else if run_line_callee(comment).is_some() {
            function.run_lines.push((at, comment));
        } else if let (1, Name::User(_)) = (index, &function.name)
            && let Some(name) = comment.strip_prefix("; symbol ").filter(|name| !name.contains(' '))
        {
            function.link_name = Some(name.into());
        }
    }
    attach_tags(source, &mut function.body, tags)
}

/// Gives each tag to the access on its line. An old form may have become several instructions there.
fn attach_tags(
    source: &FunctionText,
    body: &mut Body,
    mut tags: FxHashMap<u32, TypeTag>,
) -> Result<(), ReadError> {
    for inst in (0..body.func.dfg.num_insts()).map(Inst::new) {
        let line = body.lines[inst];
        if tags.get(&line).is_some_and(|tag| body.set_type_tag(inst, tag.clone())) {
            tags.remove(&line);
        }
    }
    match tags.into_keys().min() {
        Some(line) => Err(At { line, ..source.at }.error("a type tag follows a load or a store")),
        None => Ok(()),
    }
}

/// The text with which something panicked.
fn panic_message(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or_else(|| panic.downcast_ref::<&str>().copied()).unwrap_or("no cause given")
}
