//! A fast path in 128-bit vectors.
//!
//! ```text
//! block1(v1: i64, v2: i32):                    block5(v5: i64, v6: i32x4):
//!     v3 = load.i32 (iadd v0, (ishl v1, 2))        v7 = load.i32x4 (iadd v0, (ishl v5, 2))
//!     v4 = iadd v2, v3                     =>      v8 = iadd v6, v7
//!     brif .., block1(iadd v1, 1, v4), ..          brif .., block5(iadd v5, 4, v8), block6
//!                                              block6:  add up the lanes of v8; go on in block1
//! ```
//!
//! `flatten` makes an iteration one `graph` without branches, whose values are as narrow as they can be.
//! `reduction` finds the sums and the like in it, and `kernel` chooses vector instructions, at the `costs`
//! of the target. Here they are repeated into a wide loop and a narrow one. No lane is ever loaded or
//! stored for an iteration that the original would not have made.

mod costs;
mod flatten;
mod graph;
mod kernel;
mod reduction;
mod select;

use clipo_analysis::{Linear, Recurrence, plain_flags};
use cranelift_codegen::entity::SecondaryMap;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{InstBuilder, MemFlagsData, Opcode, Value};

use self::costs::Machine;
use self::flatten::Flattened;
use self::kernel::{Carried, Kernel, Op, Register};
use self::reduction::Reduction;
use crate::Obstacle;
use crate::dependence::Overlap;
use crate::emitter::Emitter;
use crate::stage::{Progress, Stage};
use crate::stream::Stream;
use crate::survey::{Surroundings, Survey};

/// The cost that unrolling may give a kernel.
const MAX_UNROLLED_COST: u32 = 32;
const MAX_UNROLLING: u32 = 4;

pub(crate) struct VectorLoop {
    kernel: Kernel,
    streams: Vec<Stream>,
    reductions: Vec<Reduction>,
    /// Stores of an unchanging address, each with the reduction that it saves. Only the last one counts.
    final_stores: Vec<(usize, usize)>,
    unrolling: u32,
    /// The instructions that one round of the kernel saves.
    saving: u32,
}

impl VectorLoop {
    /// The loop, and the tests that its accesses need. It is unrolled to no more than `most_iterations`.
    pub(crate) fn of(
        cx: &Surroundings<'_>,
        survey: &Survey,
        most_iterations: u64,
    ) -> Result<(Self, Vec<Overlap>), Obstacle> {
        let func = cx.code.func();
        let machine =
            Machine::of(cx.symbols.target()).ok_or("the target is not known to have vectors")?;
        check_order(survey)?;
        let mut flat = Flattened::of(func, survey)?;
        let carried = survey.carried(func).into_iter().zip(flat.nexts.clone());
        let reductions = carried
            .map(|((_, param), next)| Reduction::of(&mut flat.graph, cx.symbols, param, next));
        let reductions: Vec<_> = reductions.collect::<Result<_, _>>()?;
        let final_stores = flat.take_final_stores(&survey.streams)?;
        let kernel = select::kernel(func, &flat, survey, &reductions, machine)?;

        let mut overlaps = Vec::new();
        let saved = final_stores.iter().map(|&(stream, _)| stream);
        let order: Vec<_> = flat.effects.iter().map(|effect| effect.stream).chain(saved).collect();
        for (position, &first) in order.iter().enumerate() {
            for &second in &order[position + 1..] {
                let [first, second] = [first, second].map(|index| &survey.streams[index]);
                overlaps.extend(Overlap::between(cx.aliasing, first, second, Some(kernel.lanes))?);
            }
        }
        let cost = machine
            .cost_of_round(&kernel)
            .ok_or("the target lacks an instruction for it in vectors")?;
        let scalar_cost = kernel.lanes * (survey.work_size(func) + 1);
        if 5 * cost > 4 * scalar_cost {
            return Err("vectors would be no faster on this target");
        }
        let rounds = u32::try_from(most_iterations / u64::from(kernel.lanes)).unwrap_or(u32::MAX);
        let unrolling =
            1 << (MAX_UNROLLED_COST / cost.max(1)).min(rounds).clamp(1, MAX_UNROLLING).ilog2();
        let saving = scalar_cost + kernel.lanes * 2 * survey.decided.len() as u32 - cost;
        let streams = survey.streams.clone();
        Ok((Self { kernel, streams, reductions, final_stores, unrolling, saving }, overlaps))
    }

    /// The fewest iterations that pay for a guard of this `cost`.
    pub(crate) fn min_iterations(&self, cost: u32) -> u64 {
        let overhead = cost + 6 * self.reductions.len() as u32;
        (overhead.div_ceil(self.saving).max(1) * self.kernel.lanes).into()
    }

    pub(crate) fn describe(&self) -> String {
        format!("vectorized the loop, {} iterations at a time", self.kernel.lanes)
    }

    pub(crate) fn emit(&self, emitter: &mut Emitter<'_, '_>, iterations: Value) -> Progress {
        let mut carried: Vec<_> =
            self.kernel.carried.iter().map(|it| it.first_value(emitter)).collect();
        let mut done = emitter.constant(I64, 0);
        for unrolling in [self.unrolling].into_iter().filter(|&it| it > 1).chain([1]) {
            let until = emitter.rounded_down(iterations, self.kernel.lanes * unrolling);
            // The guard vouches for one round only, and the wide loop may leave none.
            let skip = (self.unrolling > 1).then(|| {
                let (after, params) = emitter.new_block(&carried);
                let is_empty = emitter.cursor().ins().icmp(IntCC::Equal, done, until);
                emitter.leave_if(is_empty, after, &carried);
                (after, params)
            });
            carried = self.emit_stage(emitter, [done, until], unrolling, &carried);
            if let Some((after, params)) = skip {
                emitter.jump(after, &carried);
                emitter.block = after;
                carried = params;
            }
            done = until;
        }
        let total = |(reduction, &lanes): (&Reduction, _)| {
            (reduction.param, reduction.total(emitter, lanes))
        };
        let carried: Vec<_> = self.reductions.iter().zip(&carried).map(total).collect();
        for &(stream, reduction) in &self.final_stores {
            let stream = &self.streams[stream];
            let address = emitter.linear(&(&recurrence_of(stream).start + -stream.access.offset));
            // A store that truncates takes a wider operand than the lanes were.
            let stored = stream.access.stored.expect("it is a store");
            let bits = emitter.func().dfg.value_type(stored).bits();
            let total = emitter.resize(carried[reduction].1, bits, false);
            emitter.copy(stream.inst, &[total, address]);
        }
        Progress { iterations: done, carried }
    }

    fn emit_stage(
        &self,
        emitter: &mut Emitter<'_, '_>,
        iterations: [Value; 2],
        unrolling: u32,
        carried: &[Value],
    ) -> Vec<Value> {
        // Each copy has accumulators of its own, so that none waits for another. They all share the ramps.
        let count = self.reductions.len();
        let mut firsts = carried.to_vec();
        for _ in 1..unrolling {
            firsts.extend(self.kernel.carried[..count].iter().map(|it| it.first_value(emitter)));
        }
        let (mut stage, mut values) =
            Stage::open(emitter, iterations, unrolling * self.kernel.lanes, &firsts);
        let (shared, others) = values.split_at_mut(carried.len());
        for copy in 0..unrolling {
            let mut swap = |shared: &mut [Value]| {
                if let Some(earlier) = (copy as usize).checked_sub(1) {
                    shared[..count].swap_with_slice(&mut others[earlier * count..][..count]);
                }
            };
            swap(shared);
            self.emit_round(emitter, &mut stage, copy * self.kernel.lanes, shared);
            swap(shared);
        }
        stage.close(emitter, &values);
        for (index, other) in values.split_off(carried.len()).into_iter().enumerate() {
            let opcode = self.reductions[index % count].opcode;
            values[index % count] = emitter.binary(opcode, values[index % count], other);
        }
        values
    }

    /// Writes the kernel once, for the iterations from `ahead` on, and advances `carried`.
    fn emit_round(
        &self,
        emitter: &mut Emitter<'_, '_>,
        stage: &mut Stage,
        ahead: u32,
        carried: &mut [Value],
    ) {
        let mut values = SecondaryMap::<Register, Value>::with_default(stage.index);
        for (register, &(ref op, ty)) in &self.kernel.ops {
            let mut place = |emitter: &mut Emitter<'_, '_>, stream: usize, offset| {
                let stream = &self.streams[stream];
                let (base, offset) = stage.element(emitter, stream, ahead, offset);
                (vector_flags(stream.access.flags), base, offset)
            };
            values[register] = match *op {
                Op::Carried(index) => carried[index],
                Op::Load { stream, offset } => {
                    let (flags, base, offset) = place(emitter, stream, offset);
                    emitter
                        .cursor_like(self.streams[stream].inst)
                        .ins()
                        .load(ty, flags, base, offset)
                }
                Op::Store { stream, offset, value } => {
                    let (flags, base, offset) = place(emitter, stream, offset);
                    emitter.cursor_like(self.streams[stream].inst).ins().store(
                        flags,
                        values[value],
                        base,
                        offset,
                    );
                    continue;
                }
                _ => op.emit(emitter, ty, &|register| values[register]),
            };
        }
        for (value, Carried { next, .. }) in carried.iter_mut().zip(&self.kernel.carried) {
            *value = values[*next];
        }
    }
}

fn recurrence_of(stream: &Stream) -> &Recurrence {
    stream.address.as_ref().expect("a consecutive access has a recurrence")
}

/// An element may be aligned where a vector of them is not.
fn vector_flags(flags: MemFlagsData) -> MemFlagsData {
    let unaligned = MemFlagsData::new().with_trap_code(plain_flags(flags).trap_code());
    let ordered =
        flags.explicit_endianness().map_or(unaligned, |order| unaligned.with_endianness(order));
    ordered.with_alias_region(flags.alias_region())
}

/// Fails if anything could tell that several iterations ran side by side.
fn check_order(survey: &Survey) -> Result<(), Obstacle> {
    let codes =
        survey.streams.iter().filter(|it| it.may_trap).map(|it| it.access.flags.trap_code());
    let codes: Vec<_> = codes.collect();
    // Where nothing is stored, one trap is as good as another with the same code.
    let is_any_trap_alike =
        survey.stores().next().is_none() && codes.windows(2).all(|two| two[0] == two[1]);
    if survey.may_stop_early {
        Err("what it loads or computes decides when it ends or traps")
    } else if survey.may_poll {
        Err("another thread may be watching an address that it uses on each iteration")
    } else if !codes.is_empty() && !is_any_trap_alike {
        Err("an access may trap, and memory must then be as the earlier iterations left it")
    } else {
        Ok(())
    }
}

impl Carried {
    fn first_value(&self, emitter: &mut Emitter<'_, '_>) -> Value {
        emitter.at_home(|emitter| {
            let offsets = Op::Constant(self.offsets).emit(emitter, self.ty, &|_| unreachable!());
            let Some(start) = self.start.as_ref().map(|start: &Linear| emitter.linear(start))
            else {
                return offsets;
            };
            let start = emitter.cursor().ins().splat(self.ty, start);
            emitter.binary(Opcode::Iadd, start, offsets)
        })
    }
}
