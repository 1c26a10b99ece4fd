//! Objects of a moving collector, which stack maps keep track of.
//!
//! An object is a reference and three numbers. Between calls a reference lives only in a *root*: a
//! slot that the stack map of every call names. Any function may allocate, and so move everything.

use cranelift_codegen::ir::Value;
use cranelift_codegen::ir::types::I64;

use super::builder::Builder;
use super::world::Role;

const OBJECT_SIZE: u32 = 32;

/// Stands in for the collector where none runs.
pub(super) const NO_COLLECTOR: &str = "
function %gc_new(i64) -> i64 system_v {
    fn0 = %calloc(i64, i64) -> i64 system_v
block0(v0: i64):
    v1 = iconst.i64 1
    v2 = call fn0(v1, v0)
    return v2
}
";

impl Builder<'_> {
    /// What follows the operands of a call that may collect.
    pub(super) fn stack_map(&self) -> String {
        let entries: Vec<_> = self.context.roots.iter().map(|r| format!("i64 @ {r}+0")).collect();
        match entries.is_empty() {
            true => String::new(),
            false => format!(", stack_map=[{}]", entries.join(", ")),
        }
    }

    /// Roots a new object for some statements.
    pub(super) fn use_managed_object(&mut self) {
        self.scoped(|this| {
            let object = this.new_managed();
            this.add_root(object);
            for _ in 0..3 {
                this.touch_managed();
                if this.dice().chance(50) || this.call().is_none() {
                    this.statements(1);
                }
                this.touch_managed();
            }
        });
    }

    pub(super) fn touch_managed(&mut self) -> Option<()> {
        let root = self.any_root()?;
        let object = op!(self, "load.i64 notrap {root}");
        let field = self.dice().pick(&[8, 8, 16, 24]);
        match self.dice().below(9) {
            0 | 1 => emit!(self, "store notrap {}, {object}+{field}", self.sum),
            2 => emit!(self, "store notrap {}, {object}", self.any_managed()?),
            3 => {
                let next = op!(self, "load.i64 notrap {object}");
                emit!(
                    self,
                    "store notrap {}, {root}",
                    op!(self, "select {next}, {next}, {object}")
                );
            }
            4 => {
                let is_same = op!(self, "icmp eq {object}, {}", self.any_managed()?);
                self.observe(is_same, cranelift_codegen::ir::types::I8);
            }
            5 => {
                let callee = self.helper(Role::Prepend);
                let head = op!(self, "call {callee}({object}, {}){}", self.sum, self.stack_map());
                emit!(self, "store notrap {head}, {}", self.any_root()?);
            }
            _ => {
                let number = op!(self, "load.i64 notrap {object}+{field}");
                self.observe(number, I64);
            }
        }
        Some(())
    }

    /// Gives a new object that refers to its first parameter, and holds the second.
    pub(super) fn write_prepender(&mut self) {
        let entry = self.new_block();
        let params = self.start(entry, &[I64, I64]);
        let root = self.add_root(params[0]);
        let head = self.new_managed();
        emit!(self, "store notrap {}, {head}", op!(self, "load.i64 notrap {root}"));
        emit!(self, "store notrap {}, {head}+8", params[1]);
        emit!(self, "return {head}");
    }

    fn new_managed(&mut self) -> Value {
        self.world.needs_collector = true;
        let callee = self.function_ref("%gc_new", "(i64) -> i64 system_v");
        op!(self, "call {callee}({}){}", self.word(OBJECT_SIZE), self.stack_map())
    }

    fn add_root(&mut self, object: Value) -> Value {
        let slot = self.entity("ss", "explicit_slot 8, align = 8".into());
        let root = op!(self, "stack_addr.i64 {slot}");
        emit!(self, "store notrap {object}, {root}");
        self.context.roots.push(slot);
        root
    }

    fn any_root(&mut self) -> Option<Value> {
        let slot = self.world.dice.recent(self.context.roots.iter().cloned())?;
        Some(op!(self, "stack_addr.i64 {slot}"))
    }

    fn any_managed(&mut self) -> Option<Value> {
        Some(op!(self, "load.i64 notrap {}", self.any_root()?))
    }
}
