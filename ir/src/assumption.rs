//! Promises that a front end makes of its code, beyond the contract that every program keeps.

use std::fmt;
use std::str::FromStr;

/// Something that passes may take for true only because the front end says so.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Assumption {
    /// `no-volatile`: no plain load or store is there for another thread, a signal handler or a
    /// device to see. Whatever those share is ordered by atomics or by calls.
    NoVolatile,
    /// `no-handlers`: inside a call of the C library, no signal handler or stream callback touches the
    /// program's memory or leaves by `longjmp`, and no such call waits for a thread that does.
    NoHandlers,
    /// `write-only-stdout`: no address is read back from what `printf` and functions like it print.
    WriteOnlyStdout,
    /// `no-constant-addresses`: no constant or initial byte goes to make the address of outside memory,
    /// unless it is the operand of the access or call itself.
    NoConstantAddresses,
    /// `no-index-wrap`: no multiplication or counter of pointer width that goes to make an address wraps.
    NoIndexWrap,
    /// `no-faults`: no load or store traps, whatever its flags say.
    NoFaults,
    /// `reassociate-floats`: the terms of a sum or a product of floats may be combined in any order.
    ReassociateFloats,
    /// `relaxed-math`: nothing reads the `errno` of a function of `math.h`, or depends on its last
    /// bits, on the sign of a zero from `fmin` or `fmax`, or on what it makes of a signalling NaN.
    RelaxedMath,
    /// `whole-pointers`: no value narrower than a pointer carries an address, and an address in memory
    /// is loaded, stored and copied only whole.
    WholePointers,
    /// `global-regions`: the id of an alias region means the same memory in every function and on
    /// every call, as Cranelift's own inliner requires.
    GlobalRegions,
    /// `merge-handlers`: the unwinder goes through all the handlers of a call in order, as it would
    /// if each were in a frame of its own.
    MergeHandlers,
    /// `named-setjmp`: unknown code returns twice only if its name or its model says so.
    NamedSetjmp,
}

/// Each assumption, with its name in text.
const NAMES: &[(Assumption, &str)] = &[
    (Assumption::NoVolatile, "no-volatile"),
    (Assumption::NoHandlers, "no-handlers"),
    (Assumption::WriteOnlyStdout, "write-only-stdout"),
    (Assumption::NoConstantAddresses, "no-constant-addresses"),
    (Assumption::NoIndexWrap, "no-index-wrap"),
    (Assumption::NoFaults, "no-faults"),
    (Assumption::ReassociateFloats, "reassociate-floats"),
    (Assumption::RelaxedMath, "relaxed-math"),
    (Assumption::WholePointers, "whole-pointers"),
    (Assumption::GlobalRegions, "global-regions"),
    (Assumption::MergeHandlers, "merge-handlers"),
    (Assumption::NamedSetjmp, "named-setjmp"),
];

/// A name that no [`Assumption`] has.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("unknown assumption `{0}`: expected one of {known}", known = known_names())]
pub struct UnknownAssumption(String);

fn known_names() -> String {
    NAMES.iter().map(|&(_, name)| name).collect::<Vec<_>>().join(", ")
}

impl Assumption {
    /// Every assumption that this release knows.
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|&(assumption, _)| assumption)
    }
}

impl FromStr for Assumption {
    type Err = UnknownAssumption;

    fn from_str(text: &str) -> Result<Self, UnknownAssumption> {
        let row = NAMES.iter().find(|&&(_, name)| name == text);
        row.map(|&(assumption, _)| assumption).ok_or_else(|| UnknownAssumption(text.to_owned()))
    }
}

impl fmt::Display for Assumption {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let row = NAMES.iter().find(|(assumption, _)| assumption == self);
        f.write_str(row.expect("every assumption has a name").1)
    }
}
