//! The text of one function as it is written, and the values in scope.

use cranelift_codegen::ir::types::I64;
use cranelift_codegen::ir::{Block, Type, Value};

use super::control::Join;
use super::dice::{Dice, Feature};
use super::types::{Cell, Habit, Kind, Pointer, Shape, ShapeId, Signature};
use super::world::{Function, Home, Role, World};

/// A value in scope. A pointer is held undisguised.
#[derive(Clone, Copy)]
pub(super) struct Held {
    pub(super) value: Value,
    pub(super) kind: Kind,
    /// The extent that made the object, if it is known. There it may borrow from anything in scope.
    pub(super) made_in: Option<u32>,
}

/// What the code at one point is allowed to do.
#[derive(Clone, Default)]
pub(super) struct Context {
    /// How many extents are open, besides the function's own.
    pub(super) extent: u32,
    /// How many statements enclose this one.
    pub(super) nesting: u32,
    /// The most times that this point runs in one activation, as the bounds of the loops round it.
    pub(super) loops: Vec<u32>,
    pub(super) may_throw: bool,
    /// Where a `break` goes.
    pub(super) exit: Option<Join>,
    /// The slots that hold references to managed objects.
    pub(super) roots: Vec<String>,
}

pub(super) struct Builder<'w> {
    pub(super) world: &'w mut World,
    pub(super) function: Function,
    pub(super) signature: Signature,
    pub(super) scope: Vec<Held>,
    pub(super) context: Context,
    /// The checksum so far.
    pub(super) sum: Value,
    /// The depth parameter, until a recursive call has used it.
    pub(super) depth: Option<Value>,
    /// Entities, each as its prefix and its definition.
    preamble: Vec<(&'static str, String)>,
    code: String,
    values: u32,
    blocks: u32,
}

/// `v1, v2`.
pub(super) fn list(values: &[impl ToString]) -> String {
    values.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")
}

impl<'w> Builder<'w> {
    /// Writes the body of `function` into the world.
    pub(super) fn write(world: &'w mut World, function: Function) {
        let mut builder = Self {
            world,
            function,
            signature: Signature::default(),
            scope: Vec::new(),
            context: Context::default(),
            sum: Value::from_u32(0),
            depth: None,
            preamble: Vec::new(),
            code: String::new(),
            values: 0,
            blocks: 0,
        };
        match builder.function.role {
            Role::Ordinary(signature) => builder.write_ordinary(signature),
            Role::Compare(element) => builder.write_comparison(element),
            Role::Protect(signature) => builder.write_protector(signature),
            Role::Allocate { arena } => builder.write_allocator(arena),
            Role::Operator(opcode) => builder.write_operator(opcode),
            Role::Prepend => builder.write_prepender(),
            Role::Arrays => builder.write_array_main(),
            Role::Kernel(number) => builder.write_kernel(number),
        }
        let Self { world, function: Function { name, role, home }, preamble, code, .. } = builder;
        let mut text = format!("function {name}{} {{\n", role.signature(world));
        for (index, (prefix, definition)) in preamble.iter().enumerate() {
            let number = preamble[..index].iter().filter(|(other, _)| other == prefix).count();
            text += &format!("    {prefix}{number} = {definition}\n");
        }
        world.define(&name, home, &format!("{text}{code}}}\n"));
    }

    pub(super) fn dice(&mut self) -> &mut Dice {
        &mut self.world.dice
    }

    pub(super) fn shape(&self, shape: ShapeId) -> Shape {
        self.world.types.shapes[shape].clone()
    }

    pub(super) fn home(&self) -> Home {
        self.function.home
    }

    /// Whether the function is long enough, and should add no more than it must.
    pub(super) fn is_full(&self) -> bool {
        self.values > if self.function.name == "%main" { 260 } else { 110 }
    }

    pub(super) fn line(&mut self, text: &str) {
        self.code += &format!("    {text}\n");
    }

    pub(super) fn define(&mut self, text: &str) -> Value {
        self.define_many(1, text)[0]
    }

    pub(super) fn define_many(&mut self, count: usize, text: &str) -> Vec<Value> {
        let results = self.new_values(count);
        emit!(self, "{}{}{text}", list(&results), if count == 0 { "" } else { " = " });
        results
    }

    fn new_values(&mut self, count: usize) -> Vec<Value> {
        self.values += count as u32;
        (self.values - count as u32..self.values).map(Value::from_u32).collect()
    }

    pub(super) fn new_block(&mut self) -> Block {
        self.blocks += 1;
        Block::from_u32(self.blocks - 1)
    }

    /// Starts `block`, and gives its parameters.
    pub(super) fn start(&mut self, block: Block, types: &[Type]) -> Vec<Value> {
        let params = self.new_values(types.len());
        let typed: Vec<_> = params.iter().zip(types).map(|(v, ty)| format!("{v}: {ty}")).collect();
        self.code += &format!("\n{block}({}):\n", typed.join(", ")).replace("()", "");
        params
    }

    pub(super) fn start_cold(&mut self, block: Block) {
        self.code += &format!("\n{block} cold:\n");
    }

    /// The name of an entity with this definition. Only stack slots are never shared.
    pub(super) fn entity(&mut self, prefix: &'static str, definition: String) -> String {
        let mut peers = self.preamble.iter().filter(|(other, _)| *other == prefix);
        let count = peers.clone().count();
        let known = peers.position(|(_, other)| prefix != "ss" && *other == definition);
        if known.is_none() {
            self.preamble.push((prefix, definition));
        }
        format!("{prefix}{}", known.unwrap_or(count))
    }

    /// A reference to a function. Its signature is declared first, so that the numbers have no gaps.
    pub(super) fn function_ref(&mut self, name: &str, signature: &str) -> String {
        let signature = self.entity("sig", signature.into());
        self.entity("fn", format!("{name} {signature}"))
    }

    pub(super) fn data_address(&mut self, name: &str) -> Value {
        op!(self, "symbol_value.i64 {}", self.entity("gv", format!("symbol {name}")))
    }

    pub(super) fn new_slot(&mut self, size: u32) -> Value {
        // Cranelift pads each slot to a whole word.
        let is_odd = size.is_multiple_of(8) && self.dice().uses(Feature::OddSlots, 60);
        let size = if is_odd { size - self.dice().between(1, 7) } else { size };
        op!(
            self,
            "stack_addr.i64 {}",
            self.entity("ss", format!("explicit_slot {size}, align = 8"))
        )
    }

    pub(super) fn word(&mut self, value: impl Into<i64>) -> Value {
        self.constant(I64, value.into())
    }

    pub(super) fn hold(&mut self, value: Value, kind: Kind) {
        self.scope.push(Held { value, kind, made_in: None });
    }

    /// A value in scope for which `select` gives something.
    pub(super) fn find<T>(&mut self, select: impl Fn(Held) -> Option<T>) -> Option<(Value, T)> {
        let candidates = self.scope.iter().filter_map(|&held| Some((held.value, select(held)?)));
        self.world.dice.recent(candidates)
    }

    pub(super) fn find_pointer(
        &mut self,
        accept: impl Fn(Pointer) -> bool,
    ) -> Option<(Value, Pointer)> {
        self.find(|held| match held.kind {
            Kind::Pointer(pointer) if accept(pointer) => Some(pointer),
            _ => None,
        })
    }

    /// Writes code whose values and context do not outlast it.
    pub(super) fn scoped<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let (held, context) = (self.scope.len(), self.context.clone());
        self.context.nesting += 1;
        let result = write(self);
        self.scope.truncate(held);
        self.context = context;
        result
    }

    /// A value to put in `cell`.
    pub(super) fn supply(&mut self, cell: Cell) -> Value {
        let habit =
            if self.dice().uses(Feature::Deviations, 12) { Habit::Anything } else { cell.habit };
        match cell.kind {
            Kind::Number(ty) => self.habitual_number(ty, habit),
            Kind::Function(id) => self.function_pointer(id, matches!(habit, Habit::Constant(_))),
            Kind::Pointer(wanted) => {
                let pointer = self.pointer(wanted);
                self.put_on(cell.disguise, pointer)
            }
        }
    }

    /// Brings into scope a value that came out of `cell`.
    pub(super) fn receive(&mut self, cell: Cell, value: Value) {
        let value = self.take_off(cell.disguise, value);
        self.hold(value, cell.kind);
        if let Kind::Number(ty) = cell.kind
            && self.dice().chance(75)
        {
            self.observe(value, ty);
        }
    }
}
