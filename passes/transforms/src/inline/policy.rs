//! The cost model. Sizes are those of [`size_of`], about one for each machine instruction.

use clipo_ir::Body;
use cranelift_codegen::ir::{Function, Inst, InstructionData, Opcode};

use super::Inline;
use super::summary::Summary;
use crate::shared::{definition, size_of};

pub(crate) fn knob(name: &str, default: u32) -> u32 {
    static KNOBS: std::sync::LazyLock<Vec<(String, u32)>> = std::sync::LazyLock::new(|| {
        std::env::vars()
            .filter_map(|(k, v)| Some((k.strip_prefix("K_")?.to_owned(), v.parse().ok()?)))
            .collect()
    });
    KNOBS.iter().find(|it| it.0 == name).map_or(default, |it| it.1)
}

/// How much a call outside any loop may grow by.
pub(super) const THRESHOLD: u32 = 16;
/// The largest function that is inlined because it has one call.
const MAX_ONLY_USE: u32 = 1500;
/// How often the same code is copied upwards for that reason. It keeps a long chain linear.
const MAX_HEIGHT: u32 = 12;
/// The most that one function takes in, whatever the gain.
const MAX_GROWTH: u32 = 16_000;
/// The bytes of slots that a function takes in, and one that may be on the stack many times.
const MAX_FRAME_GROWTH: u64 = 8192;
const MAX_RECURSIVE_FRAME_GROWTH: u64 = 512;

/// How much of a callee is inlined.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Extent {
    Whole,
    /// The call stays, for the paths that leave the fast one.
    FastPath,
}

/// A decision to inline.
pub(super) struct Choice {
    pub(super) extent: Extent,
    /// Lower ranks get the budget first.
    pub(super) rank: u32,
    size: u32,
    /// By how much the module grows.
    growth: u32,
    frame: u64,
}

/// A call, and where it is.
pub(super) struct Site<'a> {
    pub(super) func: &'a Function,
    pub(super) call: Inst,
    /// How many loops it is in.
    pub(super) depth: u32,
    pub(super) is_cold: bool,
    pub(super) is_only_use: bool,
    /// The function calls itself here.
    pub(super) is_recursive: bool,
}

impl Site<'_> {
    pub(super) fn weigh(&self, callee: &Summary, options: Inline) -> Result<Choice, &'static str> {
        let (size, call_size) = (callee.whole.size, size_of(self.func, self.call));
        let whole = |rank, growth| Choice {
            extent: Extent::Whole,
            rank,
            size,
            growth,
            frame: callee.frame,
        };
        if size <= call_size + 1 && !self.is_recursive {
            return Ok(whole(0, 0));
        } else if !callee.returns {
            return Err("it never returns");
        } else if self.is_cold {
            return Err("the call is cold");
        } else if self.is_only_use
            && size <= knob("ONLY", MAX_ONLY_USE)
            && callee.height < MAX_HEIGHT
            && !callee.calls_itself
        {
            return Ok(whole(1, 0));
        }
        let heat = [1, knob("HEAT1", 4), knob("HEAT2", 6)][self.depth.min(2) as usize];
        let allowance = options.threshold * heat
            + self.gain_from_arguments(callee).min(knob("GAIN", 8) * options.threshold);
        // Cold code takes room but no time. A loop makes the call's own cost matter less.
        let cost =
            (callee.warm_size + size) / 2 * if callee.has_loop { knob("LOOP", 3) } else { 2 } / 2;
        let cost = cost.saturating_sub(call_size);
        if cost <= allowance && !callee.calls_itself {
            return Ok(whole(2 + 64 * cost / allowance.max(1), size - call_size));
        }
        let is_plain = self.func.dfg.insts[self.call].opcode() == Opcode::Call;
        match &callee.fast_path {
            Some(path)
                if options.is_partial
                    && is_plain
                    && path.size
                        <= knob("FAST", 4) * heat.max(u32::from(self.is_recursive) * 4) =>
            {
                let size = path.size;
                Ok(Choice { extent: Extent::FastPath, rank: 32, size, growth: size, frame: 0 })
            }
            _ => Err("it is too large for what it would gain"),
        }
    }

    /// The code that constants would fold, and the accesses to slots that could be promoted.
    fn gain_from_arguments(&self, callee: &Summary) -> u32 {
        let args = self.func.dfg.inst_args(self.call).iter().zip(&callee.params);
        let gain = |(&arg, param): (_, &super::summary::Param)| match definition(self.func, arg) {
            Some(InstructionData::UnaryImm { .. } | InstructionData::FuncAddr { .. }) => {
                param.constant_gain
            }
            Some(InstructionData::StackAddr { .. }) if !param.is_captured => {
                knob("SLOT", 16) + 3 * param.accesses
            }
            _ => 0,
        };
        args.map(gain).sum()
    }
}

/// What one function may still take in.
pub(super) struct Budget {
    size: u32,
    growth: u32,
    frame: u64,
}

impl Budget {
    pub(super) fn new(caller: &Body, is_recursive: bool) -> Self {
        let own: u32 = caller.insts().map(|inst| size_of(caller.func(), inst)).sum();
        Self {
            size: MAX_GROWTH,
            growth: own.saturating_add(knob("BUDGET", 300)),
            frame: if is_recursive { MAX_RECURSIVE_FRAME_GROWTH } else { MAX_FRAME_GROWTH },
        }
    }

    pub(super) fn spend(&mut self, choice: &Choice) -> Result<(), &'static str> {
        let frame = self
            .frame
            .checked_sub(choice.frame)
            .ok_or("the caller's frame would grow too large")?;
        let left = self.size.checked_sub(choice.size).zip(self.growth.checked_sub(choice.growth));
        let (size, growth) = left.ok_or("the caller has grown by all that it may")?;
        *self = Self { size, growth, frame };
        Ok(())
    }
}
