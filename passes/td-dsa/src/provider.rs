//! DSA as a provider of the common alias interface.

use clipo_analysis::{Alias, AliasProvider, AliasSource, Location, ModRef, Visibility};
use clipo_ir::{Body, Symbol, Symbols};
use cranelift_codegen::ir::{Inst, Value};

use crate::{FunctionView, TdDsa};

impl AliasSource for TdDsa {
    fn provider<'a>(
        &'a self,
        symbols: &Symbols,
        function: Symbol,
        body: &Body,
    ) -> Box<dyn AliasProvider + 'a> {
        Box::new(self.function(symbols, function, body))
    }

    fn visibility(&self, function: Symbol, body: &Body, address: Value) -> Visibility {
        let Some(scope) = self.scope(function) else { return Visibility::Unknown };
        let found = scope.locate(&self.ancestry, function, body, address);
        found.map_or(Visibility::Unknown, |(at, _)| self.program.visibility(&scope.anchored(at)))
    }
}

impl AliasProvider for FunctionView<'_> {
    fn alias(&self, a: Location, b: Location) -> Alias {
        self.alias(a, b)
    }

    fn alias_across_loops(&self, a: Location, b: Location) -> Alias {
        self.alias_across_loops(a, b)
    }

    fn partition(&self, locations: &[Location]) -> Vec<u32> {
        self.partition(locations)
    }

    fn modref(&self, call: Inst, location: Location) -> ModRef {
        self.modref(call, location)
    }

    fn effects(&self, call: Inst) -> ModRef {
        self.effects(call)
    }

    fn may_free(&self, call: Inst, value: Value) -> bool {
        self.may_free(call, value)
    }

    fn outlives_frame(&self, value: Value) -> bool {
        self.outlives_frame(value)
    }

    fn is_concurrent(&self, value: Value) -> bool {
        self.is_concurrent(value)
    }

    fn is_allocated(&self, value: Value) -> bool {
        self.is_allocated(value)
    }

    fn is_stored(&self, value: Value) -> bool {
        self.is_stored(value)
    }

    fn same_object(&self, a: Value, b: Value) -> bool {
        self.same_object(a, b)
    }
}
