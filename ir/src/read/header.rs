//! Reads the `test`, `set`, `target` and `feature` lines.
//!
//! All headers of all files become one, which holds only what Cranelift's reader takes today.

use cranelift_codegen::isa;
use cranelift_codegen::settings::{self, Configurable};
use cranelift_reader::{Location, ParseOptionError, parse_option};
use target_lexicon::Triple;

use super::error::ReadError;
use super::outline::Outline;
use super::source::At;
use crate::Target;
use crate::header::{Header, target_line};

/// Settings that Cranelift once had, and that mean nothing now.
const RETIRED: [&str; 7] = [
    "enable_atomics",
    "enable_float",
    "enable_jump_tables",
    "enable_pcc",
    "enable_safepoints",
    "enable_simd",
    "has_mie2",
];

enum Line<'t> {
    Set(Vec<String>),
    Target { at: At<'t>, spelling: &'t str, triple: Triple, features: Vec<String> },
}

/// The module's header and target.
///
/// The first header that has targets gives them. Other headers add settings that it lacks.
pub(super) fn merge(outlines: &[Outline]) -> Result<(Header, Target), ReadError> {
    let mut header = Header::default();
    let mut machines = Vec::new();
    let mut seen = rustc_hash::FxHashSet::default();
    for lines in outlines.iter().flat_map(|outline| &outline.headers) {
        // Each file of a dump repeats the same long header.
        if seen.insert(lines.iter().map(|&(_, line)| line).collect::<Vec<_>>()) {
            machines.push(read_lines(lines, &mut header)?);
        }
    }
    let has_target = |lines: &Vec<Line>| targets(lines).next().is_some();
    let mut lines = match machines.iter().position(has_target) {
        Some(first) => machines.remove(first),
        None => Vec::new(),
    };
    for other in &machines {
        add_missing_settings(&mut lines, other);
    }
    // Cranelift refuses a `set` after the last `target`, though what is meant is plain.
    if let Some(last) = lines.iter().rposition(|line| matches!(line, Line::Target { .. })) {
        let dangling = lines.len() - 1 - last;
        lines.rotate_right(dangling);
    }

    let target = choose_target(&lines);
    for other in machines.iter().filter(|lines| has_target(lines)) {
        let ours = target.triple().expect("a header with a target was taken first");
        if !targets(other).any(|(_, triple)| triple.architecture == ours.architecture) {
            let (at, triple) = targets(other).next().expect("the header has a target");
            let first = targets(&lines).next().expect("the header has a target").0.place();
            let theirs = triple.architecture;
            let ours = ours.architecture;
            return Err(at.error(format!("this is for {theirs}, but {first} is for {ours}")));
        }
    }
    header.machines = (lines.iter())
        .filter_map(|line| match line {
            Line::Set(words) if words.is_empty() => None,
            Line::Set(words) => Some(format!("set {}", words.join(" "))),
            Line::Target { spelling, triple, features, .. } => {
                Some(target_line(spelling, triple, features))
            }
        })
        .collect();
    Ok((header, target))
}

/// Returns the `set` and `target` lines, and adds the others to `header`.
fn read_lines<'t>(
    lines: &[(At<'t>, &'t str)],
    header: &mut Header,
) -> Result<Vec<Line<'t>>, ReadError> {
    let mut machines = Vec::new();
    for &(at, line) in lines {
        let words: Vec<_> = line.split_whitespace().collect();
        let kept = match words[..] {
            ["test", _, ..] => &mut header.tests,
            ["feature", _, ..] if cranelift_reader::parse_functions(line).is_ok() => {
                &mut header.features
            }
            ["set", ref options @ ..] => {
                machines.push(Line::Set(known_options(at, options, &mut settings::builder())?));
                continue;
            }
            ["target", spelling, ref options @ ..] => {
                let triple: Triple = (spelling.parse())
                    .map_err(|cause| at.error(format!("unknown target `{spelling}`: {cause}")))?;
                let features = match isa::lookup(triple.clone()) {
                    Ok(mut builder) => known_options(at, options, &mut builder)?,
                    Err(_) => options.iter().map(|&option| option.to_owned()).collect(),
                };
                machines.push(Line::Target { at, spelling, triple, features });
                continue;
            }
            _ => return Err(at.error("this header line is incomplete or malformed")),
        };
        let line = words.join(" ");
        if !kept.contains(&line) {
            kept.push(line);
        }
    }
    Ok(machines)
}

/// Those of `options` that `builder` knows. A known one with a wrong value is an error.
fn known_options(
    at: At,
    options: &[&str],
    builder: &mut dyn Configurable,
) -> Result<Vec<String>, ReadError> {
    let mut known = Vec::new();
    for option in options {
        let option = option.replace("x86_64_v", "x86-64-v");
        match parse_option(&option, builder, Location::default()) {
            Ok(()) => known.push(option),
            Err(ParseOptionError::Generic(error)) => return Err(at.error(error.message)),
            Err(_) if RETIRED.contains(&option_name(&option)) => {}
            Err(_) => tracing::warn!("{}: ignoring the unknown setting `{option}`", at.place()),
        }
    }
    Ok(known)
}

fn option_name(option: &str) -> &str {
    option.split('=').next().unwrap_or(option)
}

fn settings_of<'a>(lines: &'a [Line]) -> impl Iterator<Item = &'a String> {
    lines.iter().flat_map(|line| match line {
        Line::Set(words) => words.as_slice(),
        Line::Target { .. } => &[],
    })
}

fn targets<'a, 't>(lines: &'a [Line<'t>]) -> impl Iterator<Item = (At<'t>, &'a Triple)> {
    lines.iter().filter_map(|line| match line {
        Line::Target { at, triple, .. } => Some((*at, triple)),
        Line::Set(_) => None,
    })
}

fn add_missing_settings(lines: &mut Vec<Line>, other: &[Line]) {
    let is_missing =
        |word: &&String| settings_of(lines).all(|ours| option_name(ours) != option_name(word));
    let missing: Vec<_> = settings_of(other).filter(is_missing).cloned().collect();
    let first_target = lines.iter().take_while(|line| matches!(line, Line::Set(_))).count();
    lines.splice(first_target..first_target, missing.into_iter().map(|word| Line::Set(vec![word])));
}

/// The first of the targets that are most like this machine.
fn choose_target(lines: &[Line]) -> Target {
    let candidates = lines.iter().enumerate().filter_map(|(index, line)| match line {
        Line::Target { triple, features, .. } => Some((index, triple, features)),
        Line::Set(_) => None,
    });
    let layout = |triple: &Triple| (triple.pointer_width(), triple.endianness());
    let host = Triple::host();
    let distance =
        |to: &Triple| (to.architecture != host.architecture, layout(to) != layout(&host));
    match candidates.min_by_key(|(_, triple, _)| distance(triple)) {
        Some((index, triple, features)) => {
            let settings = settings_of(&lines[..index]).cloned().collect();
            let is_one_of_several = targets(lines).count() > 1;
            Target::of_header(Some(triple.clone()), is_one_of_several, settings, features.clone())
        }
        None => Target::of_header(None, false, settings_of(lines).cloned().collect(), Vec::new()),
    }
}
