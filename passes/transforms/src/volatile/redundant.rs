//! The accesses that Cranelift's own optimizer is sure to delete.
//!
//! This may miss some, but must name no other: a device may count any access that stays.

use clipo_analysis::{Access, Cfg, is_pure};
use clipo_ir::Body;
use cranelift_codegen::compat::TRAPS_ARE_FENCES;
use cranelift_codegen::entity::packed_option::PackedOption;
use cranelift_codegen::entity::{EntitySet, SecondaryMap};
use cranelift_codegen::ir::{
    AliasRegion, Block, Endianness, Function, Inst, InstructionData, Opcode, Type, Value,
};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

/// How many instructions deep two addresses are compared.
const MAX_DEPTH: u32 = 6;
/// For how many alias regions loads are followed.
const MAX_REGIONS: usize = 12;

/// Those accesses of one function.
#[derive(Default)]
pub(super) struct Redundant {
    /// Each load with the value that it would give, in an order in which that comes first.
    pub(super) loads: Vec<(Inst, Value)>,
    /// The stores that the very next access overwrites, and those of what is there already.
    pub(super) stores: Vec<Inst>,
}

impl Redundant {
    pub(super) fn find(body: &Body) -> Self {
        let func = body.func();
        let cfg = Cfg::of(body);
        let mut search = Search {
            func,
            cfg: &cfg,
            numbers: SecondaryMap::new(),
            expressions: FxHashMap::default(),
            found: Self::default(),
        };
        let regions = func.dfg.alias_regions.iter().map(|(region, _)| Some(region));
        regions.take(MAX_REGIONS).chain([None]).for_each(|region| search.run(region));
        search.found
    }
}

/// What has last changed the memory of a region.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Version {
    #[default]
    Entry,
    After(Inst),
    /// Known only within this block, as where paths disagree. Whether Cranelift carries that further
    /// depends on the order of its worklist.
    Local(Block),
}

/// What two accesses must have in common, besides a [`Version`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Place {
    address: Value,
    offset: i64,
    reader: (Opcode, Type),
    endianness: Option<Endianness>,
}

struct Search<'a> {
    func: &'a Function,
    cfg: &'a Cfg,
    /// For each value that was asked about, the first that is known to equal it.
    numbers: SecondaryMap<Value, PackedOption<Value>>,
    expressions: FxHashMap<(InstructionData, Type), Value>,
    found: Redundant,
}

impl Search<'_> {
    fn run(&mut self, region: Option<AliasRegion>) {
        let (func, cfg) = (self.func, self.cfg);
        let changing_loops = self.loops_that_change(region);
        let mut at_end = SecondaryMap::<Block, Version>::with_capacity(func.dfg.num_blocks());
        let mut at_hand = FxHashMap::<(Version, Place), (Block, Value)>::default();
        let mut shapes = FxHashSet::default();
        for &block in self.cfg.order() {
            let mut version = self.at_start(block, &at_end, &changing_loops);
            let mut doubtful = None;
            // The last store, while nothing since could have seen it.
            let mut unseen: Option<Access> = None;
            for inst in func.layout.block_insts(block) {
                let before = version;
                if changes(func, inst, region) {
                    version = Version::After(inst);
                }
                let Some(access) = Access::of(func, inst) else {
                    unseen = unseen.filter(|_| is_pure(func, inst));
                    continue;
                };
                let previous = unseen.take();
                // Cranelift deletes a store of what is there already, and later blocks then match nothing.
                let is_new = shapes.insert((access.offset, access.size));
                if !is_new && access.writes() && version == Version::After(inst) {
                    doubtful = Some(version);
                }
                if access.is_atomic || access.flags.alias_region() != region {
                    continue;
                }
                let Some((place, value)) = self.place_of(inst, access) else { continue };
                let dominates = |home| cfg.dominators().dominates(home, block);
                if access.writes() {
                    if let Some(dead) = previous.filter(|it| self.is_overwritten(it, &access)) {
                        self.found.stores.push(dead.inst);
                    } else if let Some(&(home, held)) = at_hand.get(&(before, place))
                        && dominates(home)
                        && self.number(held, MAX_DEPTH) == self.number(value, MAX_DEPTH)
                    {
                        self.found.stores.push(inst);
                        at_hand.insert((version, place), (block, value));
                        continue;
                    }
                    unseen = Some(access);
                }
                let (home, earlier) = at_hand.entry((version, place)).or_insert((block, value));
                if *home != block && !dominates(*home) {
                    (*home, *earlier) = (block, value);
                } else if *earlier != value {
                    self.numbers[value] = self.number(*earlier, MAX_DEPTH).into();
                    self.found.loads.push((inst, *earlier));
                }
            }
            at_end[block] = if doubtful == Some(version) { Version::Local(block) } else { version };
        }
    }

    fn is_overwritten(&mut self, earlier: &Access, later: &Access) -> bool {
        let shape = |it: &Access| (it.offset, it.ty, it.flags);
        shape(earlier) == shape(later)
            && self.number(earlier.address, MAX_DEPTH) == self.number(later.address, MAX_DEPTH)
    }

    /// The headers of the loops in which something changes the memory of `region`.
    fn loops_that_change(&self, region: Option<AliasRegion>) -> EntitySet<Block> {
        let loops = self.cfg.loops();
        let mut headers = EntitySet::new();
        for &block in self.cfg.order() {
            let mut insts = self.func.layout.block_insts(block);
            let mut next = loops.innermost(block);
            next = next.filter(|&id| !headers.contains(loops.header(id)));
            next = next.filter(|_| insts.any(|inst| changes(self.func, inst, region)));
            while let Some(id) = next.filter(|&id| headers.insert(loops.header(id))) {
                next = loops.parent(id);
            }
        }
        headers
    }

    fn at_start(
        &self,
        block: Block,
        at_end: &SecondaryMap<Block, Version>,
        changing_loops: &EntitySet<Block>,
    ) -> Version {
        let cfg = self.cfg;
        let (forward, back): (SmallVec<[_; 4]>, SmallVec<[_; 4]>) = cfg
            .preds(block)
            .iter()
            .map(|it| it.from)
            .partition(|&it| cfg.rank(it) < cfg.rank(block));
        let Some(version) = forward.first().map(|&from| at_end[from]) else {
            return Version::Entry;
        };
        let is_agreed = !matches!(version, Version::Local(_))
            && forward.iter().all(|&from| at_end[from] == version)
            && !changing_loops.contains(block)
            && back.iter().all(|&from| cfg.dominators().dominates(block, from));
        if is_agreed { version } else { Version::Local(block) }
    }

    /// The place of `access`, with the value that a load of it then gives.
    fn place_of(&mut self, inst: Inst, access: Access) -> Option<(Place, Value)> {
        let dfg = &self.func.dfg;
        let (opcode, value) = match dfg.insts[inst].opcode() {
            // It counts as pure, and is not recorded.
            _ if access.flags.can_move() => return None,
            Opcode::Store => (Opcode::Load, access.stored?),
            opcode => (opcode, access.loaded?),
        };
        let place = Place {
            address: self.number(access.address, MAX_DEPTH),
            offset: access.offset,
            reader: (opcode, dfg.value_type(value)),
            endianness: access.flags.explicit_endianness(),
        };
        Some((place, value))
    }

    /// Numbers values as Cranelift's GVN does, though with none of its algebra.
    fn number(&mut self, value: Value, depth: u32) -> Value {
        let dfg = &self.func.dfg;
        let value = dfg.resolve_aliases(value);
        let maker = dfg.value_def(value).inst().filter(|&inst| is_pure(self.func, inst));
        let (None, Some(maker), 1..) = (self.numbers[value].expand(), maker, depth) else {
            return self.numbers[value].expand().unwrap_or(value);
        };
        let mut data = dfg.insts[maker];
        match &mut data {
            _ if dfg.inst_results(maker).len() > 1 => return value,
            InstructionData::Unary { arg, .. } => *arg = self.number(*arg, depth - 1),
            InstructionData::Binary { args, .. } => {
                *args = args.map(|it| self.number(it, depth - 1))
            }
            _ => {}
        }
        let number = *self.expressions.entry((data, dfg.value_type(value))).or_insert(value);
        self.numbers[value] = number.into();
        number
    }
}

/// Whether Cranelift may take `inst` to change the memory of `region`.
fn changes(func: &Function, inst: Inst, region: Option<AliasRegion>) -> bool {
    let opcode = func.dfg.insts[inst].opcode();
    match func.dfg.insts[inst] {
        InstructionData::Load { .. } => false,
        InstructionData::Store { flags, .. } => {
            region.zip(func.dfg.mem_flags[flags].alias_region()).is_none_or(|(a, b)| a == b)
        }
        _ if opcode.can_trap() => TRAPS_ARE_FENCES,
        _ => {
            opcode.is_call()
                || opcode.can_load()
                || opcode.can_store()
                || opcode.other_side_effects()
        }
    }
}
