//! How much the loop passes may add to one function.
//!
//! Cranelift's time grows faster than a function does, with its blocks and with the values that are
//! live at once. So a function with hundreds of loops gets fast paths for the hottest only.

use clipo_analysis::Frequencies;
use clipo_ir::Body;
use cranelift_codegen::ir::Block;

use crate::Obstacle;

/// Any function may grow by this many instructions, which is some five fast paths, and by its own size.
const FREE_GROWTH: u32 = 600;
/// But its size counts only up to this. Many more blocks would leave `anchor` no room under their limit.
const MAX_SIZE: usize = 20_000;
/// With more, register allocation was seen to take most of Cranelift's time.
const LIVE_VALUES: u32 = 96;

pub(crate) const OVER_BUDGET: Obstacle = "hotter loops have used up what its function may grow by";

/// What a rewrite takes from the budget.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cost {
    pub(crate) growth: u32,
    /// The values that may stay live until long after the loop.
    pub(crate) live: u32,
}

#[derive(Default)]
pub(crate) struct Budget {
    spent: Cost,
    /// The function's size, which is counted before the first rewrite.
    size: Option<u32>,
}

impl Budget {
    /// Takes out of `rewrites`, and gives, those that there is no room for. Each has a header and a cost.
    pub(crate) fn refuse<T>(
        &mut self,
        code: &Body,
        rewrites: &mut Vec<T>,
        describe: impl Fn(&T) -> (Block, Cost),
    ) -> Vec<T> {
        if rewrites.is_empty() {
            return Vec::new();
        }
        let growth = FREE_GROWTH
            + *self.size.get_or_insert_with(|| code.insts().take(MAX_SIZE).count() as u32);
        let with = |spent: Cost, rewrite: &T| {
            let own = describe(rewrite).1;
            let sum = Cost { growth: spent.growth + own.growth, live: spent.live + own.live };
            (sum.growth <= growth && sum.live <= LIVE_VALUES).then_some(sum)
        };
        if rewrites.iter().try_fold(self.spent, with).is_none() {
            let frequencies = Frequencies::of(code);
            let heat = |rewrite: &T| frequencies.block(describe(rewrite).0);
            rewrites.sort_by(|a, b| heat(b).total_cmp(&heat(a)));
        }
        let is_refused =
            |rewrite: &mut T| with(self.spent, rewrite).map(|it| self.spent = it).is_none();
        rewrites.extract_if(.., is_refused).collect()
    }
}
