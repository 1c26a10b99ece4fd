//! The opcodes and memory flags that the passes were written for. A newer Cranelift has more, and a
//! function that uses one of those is left alone.

use std::sync::LazyLock;

use cranelift_codegen::compat::{has_stack_handler, is_volatile};
use cranelift_codegen::ir::{InstructionData, MemFlags, MemFlagsData, Opcode};

use crate::Body;

const OPCODES: &str = "
    atomic_cas atomic_load atomic_rmw atomic_store avg_round band bitcast bitrev bitselect blendv
    bmask bnot bor br_table brif bswap bxor call call_indirect ceil cls clz ctz debugtrap
    dynamic_stack_addr extract_vector extractlane f128const f16const f32const f64const fabs fadd
    fcmp fcopysign fcvt_from_sint fcvt_from_uint fcvt_to_sint fcvt_to_sint_sat fcvt_to_uint
    fcvt_to_uint_sat fdemote fdiv fence floor fma fmax fmin fmul fneg fpromote fsub func_addr
    fvdemote fvpromote_low get_exception_handler_address get_frame_pointer get_pinned_reg
    get_return_address get_stack_pointer iabs iadd iadd_pairwise icmp iconcat iconst imul ineg
    insertlane ireduce ishl isplit istore16 istore32 istore8 isub jump load nearest nop popcnt
    return return_call return_call_indirect rotl rotr sadd_overflow sadd_overflow_cin sadd_sat
    scalar_to_vector sdiv select select_spectre_guard sequence_point set_pinned_reg sextend
    shuffle sload16 sload16x4 sload32 sload32x2 sload8 sload8x8 smax smin smul_overflow smulhi
    snarrow splat sqmul_round_sat sqrt srem sshr ssub_overflow ssub_overflow_bin ssub_sat
    stack_addr stack_switch store swiden_high swiden_low swizzle symbol_value tls_value trap
    trapnz trapz trunc try_call try_call_indirect uadd_overflow uadd_overflow_cin
    uadd_overflow_trap uadd_sat udiv uextend uload16 uload16x4 uload32 uload32x2 uload8 uload8x8
    umax umin umul_overflow umulhi unarrow urem ushr usub_overflow usub_overflow_bin usub_sat
    uunarrow uwiden_high uwiden_low vall_true vany_true vconst vhigh_bits x86_cvtt2dq
    x86_pmaddubsw x86_pmulhrsw x86_pshufb";

static IS_KNOWN: LazyLock<[bool; 256]> = LazyLock::new(|| {
    let mut is_known = [false; 256];
    for opcode in OPCODES.split_whitespace().filter_map(|name| name.parse::<Opcode>().ok()) {
        is_known[opcode as usize] = true;
    }
    is_known
});

/// A flag of a load or store that is either there or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemFlag {
    /// `aligned`.
    Aligned,
    /// `readonly`.
    Readonly,
    /// `can_move`.
    CanMove,
    /// `volatile`, which Cranelift has from 0.138 on.
    Volatile,
}

impl MemFlag {
    /// `flags` with this one too. Cranelift's own setters differ from version to version.
    #[must_use]
    pub fn added_to(self, mut flags: MemFlagsData) -> MemFlagsData {
        let name = match self {
            Self::Aligned => "aligned",
            Self::Readonly => "readonly",
            Self::CanMove => "can_move",
            Self::Volatile => "volatile",
        };
        flags.set_by_name(name).expect("these flags go with any others");
        flags
    }
}

/// The flags of a load, a store, an atomic operation or a `bitcast`, in any version of Cranelift.
pub fn memflags_mut(data: &mut InstructionData) -> Option<&mut MemFlags> {
    match data {
        InstructionData::Load { flags, .. }
        | InstructionData::LoadNoOffset { flags, .. }
        | InstructionData::Store { flags, .. }
        | InstructionData::StoreNoOffset { flags, .. }
        | InstructionData::AtomicCas { flags, .. }
        | InstructionData::AtomicRmw { flags, .. } => Some(flags),
        _ => None,
    }
}

pub(crate) fn is_understood(body: &Body) -> bool {
    let dfg = &body.func().dfg;
    let is_known = &*IS_KNOWN;
    let all_flags = (0..)
        .map(MemFlags::with_number)
        .map_while(|it| it.filter(|&it| dfg.mem_flags.is_valid(it)));
    all_flags.map(|flags| dfg.mem_flags[flags]).all(has_only_known_flags)
        && !has_stack_handler(body.func())
        && body.insts().all(|inst| is_known[dfg.insts[inst].opcode() as usize])
}

/// Whether the flags that are known make up all of `flags`.
fn has_only_known_flags(flags: MemFlagsData) -> bool {
    let mut known = MemFlagsData::new().with_trap_code(flags.trap_code());
    known.set_alias_region(flags.alias_region());
    if let Some(endianness) = flags.explicit_endianness() {
        known.set_endianness(endianness);
    }
    let plain = [
        (MemFlag::Aligned, flags.aligned()),
        (MemFlag::Readonly, flags.readonly()),
        (MemFlag::CanMove, flags.can_move()),
        (MemFlag::Volatile, is_volatile(flags)),
    ];
    let set = plain.into_iter().filter(|&(_, is_set)| is_set);
    set.fold(known, |known, (flag, _)| flag.added_to(known)) == flags
}
