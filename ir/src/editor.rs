//! Changes to a module as a whole.

use std::sync::Arc;

use cranelift_codegen::ir::{Function, Inst, Signature};

use crate::body::count_srclocs_from_zero;
use crate::{
    Assumption, Attributes, Body, DataObject, Declaration, Definition, Edit, FunctionAttribute,
    FunctionEditor, Hazards, Item, LibraryModels, Linkage, Model, Module, Name, Position,
    Provenance, Symbol, Symbols, Target, TypeTag, Visibility,
};

/// Changes a module, and logs each change.
#[derive(Debug)]
pub struct Editor<'m> {
    module: &'m mut Module,
}

impl Module {
    /// The only way to change the module.
    pub fn edit(&mut self) -> Editor<'_> {
        Editor { module: self }
    }
}

/// Building a module. These may change what the program does, so no analysis survives them.
impl Editor<'_> {
    /// The module as it stands.
    pub fn module(&self) -> &Module {
        self.module
    }

    /// The symbol called `name`, which is a new import if there was none.
    pub fn declare(&mut self, name: Name) -> Symbol {
        if let Some(symbol) = self.module.symbols.find(&name) {
            return symbol;
        }
        let symbol = self.add_symbol(name);
        self.log(Edit::Declare(symbol));
        symbol
    }

    /// Makes `func` the definition of `symbol`, in place of any other. Its name becomes the symbol's.
    pub fn define_function(&mut self, symbol: Symbol, mut func: Function) {
        let keeps_signature = self.module.symbols.signature(symbol) == Some(&func.signature);
        self.log(if keeps_signature { Edit::Replace(symbol) } else { Edit::Redefine });
        func.name = self.module.symbols.name(symbol).to_function_name();
        self.declaration(symbol).definition = Definition::Function(func.signature.clone());
        count_srclocs_from_zero(&mut func);
        let mut body = Body::unresolved(func);
        body.resolve_names(|name| self.declare(name));
        let has_lost_symbol = body.has_lost_symbol();
        self.module.install(symbol, Box::new(body));
        // Either changes who may use other symbols.
        if has_lost_symbol || is_left_alone(&self.module.symbols, symbol) {
            self.log(Edit::Redefine);
        }
    }

    /// Makes `data` the definition of `symbol`, in place of any other.
    pub fn define_data(&mut self, symbol: Symbol, data: DataObject) {
        self.log(Edit::Redefine);
        self.declaration(symbol).definition = Definition::Data(data);
        self.module.bodies[symbol] = None;
    }

    /// Says who may use `symbol`.
    pub fn set_linkage(&mut self, symbol: Symbol, linkage: Linkage) {
        self.log(Edit::Redefine);
        self.declaration(symbol).linkage = linkage;
    }

    /// Closes the world: makes every definition `local`, but for `exports`, which are not.
    pub fn export_only(&mut self, exports: &[Symbol]) {
        self.log(Edit::Redefine);
        let kept: Vec<_> = exports.iter().map(|&s| self.module.symbols[s].linkage).collect();
        for symbol in self.module.symbols.declarations.keys() {
            let symbols = &self.module.symbols;
            // The back end's own calls of `floor` must go where they went before.
            if !symbols.is_import(symbol) && symbols.libcall_defined_by(symbol).is_none() {
                self.declaration(symbol).linkage = Linkage::Local;
            }
        }
        for (&symbol, linkage) in exports.iter().zip(kept) {
            self.declaration(symbol).linkage =
                if linkage == Linkage::Local { Linkage::Export } else { linkage };
        }
    }

    /// Says that the host uses `symbol`, whatever its linkage.
    pub fn set_root(&mut self, symbol: Symbol) {
        self.log(Edit::Redefine);
        self.declaration(symbol).is_root = true;
    }

    /// Says that the host uses no symbol by itself but `roots`. What has been compiled stays a root.
    pub fn keep_only_roots(&mut self, roots: &[Symbol]) {
        self.log(Edit::Redefine);
        let roots: rustc_hash::FxHashSet<_> = roots.iter().collect();
        for (symbol, declaration) in self.module.symbols.declarations.iter_mut() {
            declaration.is_root &= declaration.is_compiled || roots.contains(&symbol);
        }
    }

    /// Says that `function` has been compiled from its body as it stands. Passes may inline it, copy it
    /// and conclude from it, but a rewrite would have them conclude from code that never runs.
    pub fn set_compiled(&mut self, function: Symbol) {
        self.set_root(function);
        self.declaration(function).is_compiled = true;
    }

    /// Gives `symbol` its name for the linker.
    pub fn set_link_name(&mut self, symbol: Symbol, link_name: &str) {
        self.log(Edit::Redefine);
        self.declaration(symbol).link_name = Some(link_name.into());
    }

    /// Declares what a call of `symbol` does.
    pub fn set_model(&mut self, symbol: Symbol, model: Model) {
        self.log(Edit::Redefine);
        self.declaration(symbol).model = Some(Arc::new(model));
    }

    /// Promises that a call of `import` does what one of the defined `function` does. Passes may inline
    /// that and conclude from it, but it is never compiled, and no code or data may name it.
    pub fn set_body(&mut self, import: Symbol, function: Symbol) {
        self.log(Edit::Redefine);
        self.declaration(function).stand_for(import);
    }

    /// Gives a function an attribute. `inline(always)` and `inline(never)` replace each other.
    pub fn set_attribute(&mut self, function: Symbol, attribute: FunctionAttribute) {
        self.log(Edit::Redefine);
        self.declaration(function).function_attributes.insert(attribute);
        self.module.pin_if_left_alone(function);
    }

    /// Says what a runtime may do to the defined `function`.
    pub fn set_hazards(&mut self, function: Symbol, hazards: Hazards) {
        let Some(body) = &mut self.module.bodies[function] else { return };
        // Only a second return changes what analyses find.
        if std::mem::replace(&mut body.hazards, hazards).calls_setjmp != hazards.calls_setjmp {
            self.log(Edit::Redefine);
        }
    }

    /// Promises `assumption` of all the module's code.
    pub fn assume(&mut self, assumption: Assumption) {
        self.log(Edit::Redefine);
        self.module.symbols.assumptions.insert(assumption);
    }

    /// Tells the passes which machine and settings the code will be compiled for. The header of the
    /// module's text stays as it is.
    pub fn set_target(&mut self, target: Target) {
        self.log(Edit::Redefine);
        self.module.symbols.target = target;
    }

    /// Promises `attributes` of one parameter or result of `function`, in place of any others.
    pub fn set_attributes(&mut self, function: Symbol, position: Position, attributes: Attributes) {
        self.log(Edit::Redefine);
        self.declaration(function).set_attributes(position, attributes);
    }

    /// Promises that `access`, a load or store of the defined `function`, has the type `tag`.
    pub fn set_type_tag(&mut self, function: Symbol, access: Inst, tag: TypeTag) {
        self.log(Edit::Redefine);
        if let Some(body) = &mut self.module.bodies[function] {
            body.set_type_tag(access, tag);
        }
    }

    /// Takes `assumption` back.
    pub fn withdraw(&mut self, assumption: Assumption) {
        self.log(Edit::Redefine);
        self.module.symbols.assumptions.remove(&assumption);
    }

    /// Keeps track of where inlined code comes from, in the functions that are defined so far. Their
    /// source locations and value labels become numbers that only [`Body::provenance`] explains.
    pub fn trace_inlining(&mut self) {
        self.log(Edit::Redefine);
        let Module { symbols, bodies, .. } = &mut *self.module;
        for (symbol, body) in bodies {
            if let Some(body) = body.as_mut().filter(|body| body.provenance.is_none()) {
                let name = symbols.name(symbols[symbol].copy_of.unwrap_or(symbol));
                body.provenance = Some(Box::new(Provenance::start(&mut body.func, name)));
            }
        }
    }

    /// Gives back its table to a function that was traced in another module.
    pub fn set_provenance(&mut self, function: Symbol, provenance: Provenance) {
        if let Some(body) = &mut self.module.bodies[function] {
            body.provenance = Some(Box::new(provenance));
        }
    }

    /// Turns the built-in models of library functions on or off. Declared models stay.
    pub fn use_library_models(&mut self, enabled: bool) {
        self.set_library_models(if enabled { LibraryModels::All } else { LibraryModels::None });
    }

    /// Chooses the imports that have built-in models.
    pub fn set_library_models(&mut self, choice: LibraryModels) {
        self.log(Edit::Redefine);
        self.module.symbols.library_models = choice;
    }
}

/// Rewrites, which must keep what the program does.
impl Editor<'_> {
    /// An editor for the body of `symbol`, if it is a defined function that may be rewritten.
    pub fn function(&mut self, symbol: Symbol) -> Option<FunctionEditor<'_>> {
        let Module { symbols, bodies, lent, .. } = &mut *self.module;
        let body = bodies[symbol].as_deref_mut().filter(|_| may_edit(symbols, symbol))?;
        lent.push(symbol);
        Some(FunctionEditor::new(symbol, body, symbols))
    }

    /// An editor for each such function, in order. They may go to different threads.
    pub fn functions(&mut self) -> Vec<FunctionEditor<'_>> {
        self.functions_and_others().0
    }

    /// The same, with the bodies that have no editor.
    pub fn functions_and_others(&mut self) -> (Vec<FunctionEditor<'_>>, Vec<(Symbol, &Body)>) {
        let Module { symbols, bodies, lent, .. } = &mut *self.module;
        let symbols = &*symbols;
        lent.extend(symbols.functions());
        let mut editors = Vec::new();
        let mut others = Vec::new();
        for (symbol, body) in bodies {
            match body.as_deref_mut() {
                Some(body) if may_edit(symbols, symbol) => {
                    editors.push(FunctionEditor::new(symbol, body, symbols));
                }
                body => others.extend(body.map(|body| (symbol, &*body))),
            }
        }
        (editors, others)
    }

    /// Records the class of some accesses of `function`, which changes no code.
    pub fn prove_visibility(&mut self, function: Symbol, classes: &[(Inst, Visibility)]) {
        if let Some(body) = &mut self.module.bodies[function] {
            body.visibility.resize(body.func.dfg.num_insts());
            for &(access, class) in classes {
                body.visibility[access] = class.min(body.visibility[access]);
            }
        }
    }

    /// Forgets the classes of all accesses, since a later edit may give their memory new observers.
    pub fn forget_visibility(&mut self) {
        self.module.bodies.values_mut().flatten().for_each(|body| body.visibility.clear());
    }

    /// Adds a `local` copy of a function or data object, under a fresh name.
    pub fn copy(&mut self, original: Symbol) -> Symbol {
        self.module.collect_body_logs();
        let symbols = &self.module.symbols;
        let name = symbols.fresh_name(symbols.name(original), symbols.declarations.next_key());
        let copy = self.add_symbol(name.clone());
        let source = self.module.symbols[original].clone();
        *self.declaration(copy) = Declaration {
            linkage: Linkage::Local,
            copy_of: source.copy_of.or(Some(original)),
            definition: source.definition,
            model: source.model,
            function_attributes: source.function_attributes,
            attributes: source.attributes,
            reach: source.reach,
            ..Declaration::import(name.clone())
        };
        let mut body = self.module.bodies[original].clone();
        if let Some(body) = &mut body {
            body.func.name = name.to_function_name();
        }
        self.module.bodies[copy] = body;
        self.log(Edit::CopyValue { from: self.item(original), to: self.item(copy) });
        copy
    }

    /// Deletes a definition that nothing will use once the pass is done.
    pub fn delete(&mut self, symbol: Symbol) {
        self.log(Edit::DeleteValue(self.item(symbol)));
        self.declaration(symbol).definition = Definition::Deleted;
        self.module.bodies[symbol] = None;
    }

    /// Changes a function's signature. The pass must bring its body and its callers into line.
    pub fn set_signature(&mut self, function: Symbol, signature: Signature) {
        if let Some(mut editor) = self.function(function) {
            editor.func_mut().signature = signature.clone();
            self.declaration(function).definition = Definition::Function(signature);
            // The positions have moved.
            self.declaration(function).attributes.clear();
            self.log(Edit::Refine(function));
        }
    }

    /// Marks a data object that nothing writes as `readonly`.
    pub fn make_readonly(&mut self, symbol: Symbol) {
        if let Definition::Data(data) = &mut self.declaration(symbol).definition {
            data.make_readonly();
            self.log(Edit::Refine(symbol));
        }
    }

    fn log(&mut self, edit: Edit) {
        self.module.symbols.hosting.take();
        self.module.collect_body_logs();
        if matches!(edit, Edit::Redefine | Edit::Replace(_)) {
            self.module.symbols.functions_are_near.take();
        }
        if edit != Edit::Redefine || self.module.log.last() != Some(&edit) {
            self.module.log.push(edit);
        }
    }

    fn item(&self, symbol: Symbol) -> Item {
        match self.module.body(symbol) {
            Some(_) => Item::Function(symbol),
            None => Item::Data(symbol),
        }
    }

    fn declaration(&mut self, symbol: Symbol) -> &mut Declaration {
        &mut self.module.symbols.declarations[symbol]
    }

    fn add_symbol(&mut self, name: Name) -> Symbol {
        let symbol = self.module.push_symbol(Declaration::import(name.clone()));
        self.module.symbols.by_name.insert(name, symbol);
        symbol
    }
}

fn may_edit(symbols: &Symbols, function: Symbol) -> bool {
    !is_left_alone(symbols, function) && !symbols[function].is_compiled
}

fn is_left_alone(symbols: &Symbols, function: Symbol) -> bool {
    symbols.has_attribute(function, FunctionAttribute::LeaveAlone)
}
