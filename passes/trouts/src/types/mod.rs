//! The table from types to the sites that allocate and produce them.
//!
//! CLIF has only value types, so the table also holds the layouts that local DSA recovers. Each function
//! sees only the fields that it uses, so one type of the source may appear as several layouts.

mod intern;
mod recover;
mod report;
mod sites;

use clipo_ir::Module;
use clipo_manager::{Context, ModuleAnalysis, ReportRequest};
use cranelift_codegen::entity::{EntityRef, PrimaryMap, entity_impl};
use cranelift_codegen::ir::Type;

pub use self::sites::{Allocation, Cast, Direction};

use self::recover::{FunctionTypes, Kind};

/// A type of a [`Types`] table. Two types with the same structure have the same id, recursive ones too.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TypeId(u32);
entity_impl!(TypeId, "t");

/// The structure of a type.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Layout {
    /// One of CLIF's own types.
    Value(Type),
    /// The address of a type.
    Pointer(TypeId),
    /// Elements at a constant distance from each other.
    Array {
        /// The type of each.
        element: TypeId,
        /// The distance in bytes.
        stride: u32,
    },
    /// Fields, each with its offset, in order.
    Record(Vec<(i64, TypeId)>),
    /// Bytes that are not accessed, or not in any one way.
    Opaque,
}

/// A type with all that uses it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TypeUsers {
    /// Its structure.
    pub layout: Layout,
    /// The sites that allocate it, in order.
    pub allocations: Vec<Allocation>,
    /// The casts that produce it, in module order.
    pub casts: Vec<Cast>,
    /// How many of those go up.
    pub upcasts: usize,
    /// How many go down.
    pub downcasts: usize,
    /// The type of a pointer to it, if some field is one.
    pub pointer: Option<TypeId>,
    /// The types of arrays of it, which differ in stride.
    pub arrays: Vec<TypeId>,
}

/// The users of every type. It has no hooks; after an edit only the changed functions are looked at again.
#[derive(Clone, Debug)]
pub struct Types {
    types: PrimaryMap<TypeId, TypeUsers>,
}

impl Types {
    /// All that uses `ty`.
    pub fn users(&self, ty: TypeId) -> &TypeUsers {
        &self.types[ty]
    }

    /// Every type with its users.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (TypeId, &TypeUsers)> {
        self.types.iter()
    }

    /// The type with this layout, if the module has it. It searches the table.
    pub fn find(&self, layout: &Layout) -> Option<TypeId> {
        self.iter().find(|(_, users)| users.layout == *layout).map(|(id, _)| id)
    }

    fn add(&mut self, kind: &Kind, children: Vec<TypeId>) {
        let layout = match *kind {
            Kind::Value(ty) => Layout::Value(ty),
            Kind::Pointer => Layout::Pointer(children[0]),
            Kind::Array(stride) => Layout::Array { element: children[0], stride },
            Kind::Record(ref offsets) => {
                Layout::Record(offsets.iter().copied().zip(children).collect())
            }
            Kind::Opaque => Layout::Opaque,
        };
        self.types.push(TypeUsers {
            layout,
            allocations: Vec::new(),
            casts: Vec::new(),
            upcasts: 0,
            downcasts: 0,
            pointer: None,
            arrays: Vec::new(),
        });
    }

    fn finish(&mut self) {
        for id in self.types.keys() {
            match self.types[id].layout {
                Layout::Pointer(pointee) => self.types[pointee].pointer = Some(id),
                Layout::Array { element, .. } => self.types[element].arrays.push(id),
                _ => {}
            }
            let users = &mut self.types[id];
            users.allocations.sort_unstable();
            users.allocations.dedup();
            let count = |way| users.casts.iter().filter(|cast| cast.direction == way).count();
            users.upcasts = count(Direction::Up);
            users.downcasts = count(Direction::Down);
        }
    }
}

impl ModuleAnalysis for Types {
    const NAME: &'static str = "trouts-types";

    fn compute(cx: &Context<'_>) -> Self {
        let functions = cx.functions::<FunctionTypes>();
        let mut nodes = Vec::new();
        let mut bases = Vec::new();
        for (_, found) in functions.iter() {
            let base = nodes.len();
            let shifted = |children: &[usize]| children.iter().map(|child| base + child).collect();
            nodes.extend(found.nodes.iter().map(|(kind, children)| (kind, shifted(children))));
            bases.push(base);
        }
        let ids: Vec<_> = intern::classes(&nodes).into_iter().map(TypeId::new).collect();
        let mut table = Self { types: PrimaryMap::new() };
        for ((kind, children), &id) in nodes.iter().zip(&ids) {
            if id == table.types.next_key() {
                table.add(kind, children.iter().map(|&child| ids[child]).collect());
            }
        }
        for ((_, found), base) in functions.iter().zip(bases) {
            for &(node, allocation) in &found.allocations {
                table.types[ids[base + node]].allocations.push(allocation);
            }
            for &(node, cast) in &found.casts {
                table.types[ids[base + node]].casts.push(cast);
            }
        }
        table.finish();
        table
    }

    fn counters(&self) -> Vec<(&'static str, u64)> {
        let total =
            |count: fn(&TypeUsers) -> usize| self.types.values().map(count).sum::<usize>() as u64;
        vec![
            ("types", self.types.len() as u64),
            ("upcasts", total(|users| users.upcasts)),
            ("downcasts", total(|users| users.downcasts)),
        ]
    }

    fn report(&self, module: &Module, request: &ReportRequest) -> Option<String> {
        report::render(self, module, request)
    }
}
