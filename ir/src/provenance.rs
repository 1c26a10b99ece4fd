//! Where inlined code came from.
//!
//! All that Cranelift reports of compiled code is source locations and value labels, and a front end's
//! may mean something only within their own function. So in a function that is traced, both are
//! numbers of rows in a table. Passes carry them about as they would any others.

use cranelift_codegen::ir::{Function, SourceLoc, ValueLabel};
use rustc_hash::FxHashMap;

use crate::{Name, labels};

/// What the source locations and value labels of one traced function stand for.
#[derive(Clone, Debug)]
pub struct Provenance {
    /// The first is the function itself, with no location.
    places: Vec<Row>,
    /// Each label as its front end gave it, with a place in the function that has it.
    variables: Vec<(ValueLabel, u32)>,
}

#[derive(Clone, Debug)]
struct Row {
    frame: Frame,
    /// The place of the call that was inlined.
    caller: Option<u32>,
}

/// A place in one of the front end's functions.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The function. For a specialized copy it is the original.
    pub function: Name,
    /// The source location that the front end gave there.
    pub location: SourceLoc,
}

/// A variable of one of the front end's functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Variable {
    /// The label that the front end gave it.
    pub label: ValueLabel,
    /// Its [frames](Provenance::frames) are the variable's function and the calls that lead there.
    pub scope: SourceLoc,
}

impl Provenance {
    /// The chain of calls behind a location of the optimized function: first the instruction's own
    /// place, then each call that was inlined, and last the one in the function that was compiled.
    pub fn frames(&self, location: SourceLoc) -> impl Iterator<Item = &Frame> {
        let first = self.places.get(row_of(location) as usize);
        let rows = std::iter::successors(first, |row| Some(&self.places[row.caller? as usize]));
        rows.map(|row| &row.frame)
    }

    /// The variable behind a label of the optimized function.
    pub fn variable(&self, label: ValueLabel) -> Option<Variable> {
        let &(label, scope) = self.variables.get(label.as_u32() as usize)?;
        Some(Variable { label, scope: SourceLoc::new(scope) })
    }

    /// How many places and variables it holds.
    pub fn rows(&self) -> usize {
        self.places.len() + self.variables.len()
    }

    /// Replaces each location and label of `func`, which is called `name`, with the number of a row.
    pub(crate) fn start(func: &mut Function, name: &Name) -> Self {
        let mut table = Self { places: Vec::new(), variables: Vec::new() };
        let own = |location| Frame { function: name.clone(), location };
        table.add_place(own(SourceLoc::default()), None);

        let mut rows = FxHashMap::default();
        for inst in func.srclocs.keys() {
            let location = func.srcloc(inst);
            if !location.is_default() {
                let row = rows.entry(location.bits());
                let row = *row.or_insert_with(|| table.add_place(own(location), None));
                func.set_srcloc(inst, SourceLoc::new(row));
            }
        }

        let labelled = labels::by_value(func);
        func.dfg.values_labels.iter_mut().for_each(|all| all.clear());
        let mut numbers = FxHashMap::default();
        for (value, own) in labelled {
            for label in own {
                let number = *numbers.entry(label).or_insert_with(|| table.add_variable(label, 0));
                labels::add(func, value, number);
            }
        }
        table
    }

    /// The row for `row` of `callee`, once that is inlined at `site`. `known` has those made so far.
    pub(crate) fn import_place(
        &mut self,
        callee: &Self,
        row: u32,
        site: u32,
        known: &mut FxHashMap<u32, u32>,
    ) -> u32 {
        let chain = std::iter::successors(Some(row), |&row| callee.places[row as usize].caller);
        let mut missing: Vec<_> = chain.take_while(|row| !known.contains_key(row)).collect();
        // Outermost first, so that each finds its caller.
        while let Some(row) = missing.pop() {
            let Row { frame, caller } = &callee.places[row as usize];
            let caller = caller.map_or(site, |caller| known[&caller]);
            known.insert(row, self.add_place(frame.clone(), Some(caller)));
        }
        known[&row]
    }

    pub(crate) fn add_variable(&mut self, label: ValueLabel, scope: u32) -> ValueLabel {
        self.variables.push((label, scope));
        ValueLabel::from_u32(self.variables.len() as u32 - 1)
    }

    fn add_place(&mut self, frame: Frame, caller: Option<u32>) -> u32 {
        self.places.push(Row { frame, caller });
        self.places.len() as u32 - 1
    }
}

/// An instruction with no location belongs to the function itself.
pub(crate) fn row_of(location: SourceLoc) -> u32 {
    if location.is_default() { 0 } else { location.bits() }
}
