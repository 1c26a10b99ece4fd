//! The entity table as text and as JSON.

use std::fmt::{self, Write};

use clipo_ir::{Module, Symbol};
use clipo_manager::{Format, ReportRequest};
#[cfg(feature = "json")]
use serde_json::{Value as Json, json};

use crate::{Entity, Site, Trouts, Use, UseKind, Users};

/// With one function requested, that is the function and its slots.
pub(crate) fn entities(
    trouts: &Trouts,
    module: &Module,
    request: &ReportRequest,
) -> Option<String> {
    let shown = module.symbols().iter().filter(|&symbol| request.includes(symbol)).collect();
    let report = Report { trouts, module, shown };
    match request.format {
        Format::Text => report.text().ok(),
        #[cfg(feature = "json")]
        Format::Json => Some(format!("{:#}\n", report.json())),
        _ => None,
    }
}

struct Report<'a> {
    trouts: &'a Trouts,
    module: &'a Module,
    shown: Vec<Symbol>,
}

fn kind_name(kind: UseKind) -> &'static str {
    match kind {
        UseKind::Load => "load",
        UseKind::Store => "store",
        UseKind::AtomicLoad => "atomic load",
        UseKind::AtomicStore => "atomic store",
        UseKind::AtomicUpdate => "atomic update",
        UseKind::Call => "call",
        UseKind::IrregularCall => "irregular call",
        UseKind::IndirectCall => "indirect call",
    }
}

impl Report<'_> {
    /// `symbol` and its slots, each with its kind and name.
    fn entities_of(&self, symbol: Symbol) -> Vec<(&'static str, String, &Users)> {
        let symbols = self.module.symbols();
        let name = symbols.name(symbol).to_string();
        let users = self.trouts.users(symbol);
        let Some(body) = self.module.body(symbol) else {
            return vec![(if symbols.is_import(symbol) { "import" } else { "data" }, name, users)];
        };
        let slots = body.func().sized_stack_slots.keys().map(|slot| {
            ("slot", format!("{name}:{slot}"), self.trouts.users(Entity::Slot(symbol, slot)))
        });
        [("function", name.clone(), users)].into_iter().chain(slots).collect()
    }

    fn place(&self, access: &Use) -> String {
        Site::Inst(access.function, access.inst).describe(self.module)
    }

    fn unattributed(&self, function: Symbol) -> impl Iterator<Item = String> {
        let insts = self.trouts.unattributed(function).iter();
        insts.map(move |&inst| Site::Inst(function, inst).describe(self.module))
    }

    fn text(&self) -> Result<String, fmt::Error> {
        let mut out = String::new();
        for (kind, name, users) in self.shown.iter().flat_map(|&symbol| self.entities_of(symbol)) {
            let accesses = users.accesses();
            let references = users.references();
            write!(
                out,
                "{kind} {name}: accesses={} references={}",
                accesses.len(),
                references.len()
            )?;
            for (is_set, flag) in [(users.is_read(), " read"), (users.is_written(), " written")] {
                if is_set && matches!(kind, "data" | "slot") {
                    out.push_str(flag);
                }
            }
            out.push('\n');
            if let Some(escape) = users.escape() {
                writeln!(out, "  escapes: {}", escape.describe(self.module))?;
            }
            for access in accesses {
                let field = match access.offset {
                    _ if access.kind.is_call() => String::new(),
                    Some(offset) => format!(" {offset:+}:{}", access.size),
                    None => format!(" +?:{}", access.size),
                };
                writeln!(out, "  {}{field} at {}", kind_name(access.kind), self.place(access))?;
            }
            for site in references {
                writeln!(out, "  reference at {}", site.describe(self.module))?;
            }
        }
        let places: Vec<_> = self.shown.iter().flat_map(|&f| self.unattributed(f)).collect();
        writeln!(out, "unattributed: accesses={}", places.len())?;
        places.iter().try_for_each(|place| writeln!(out, "  at {place}"))?;
        Ok(out)
    }

    #[cfg(feature = "json")]
    fn json(&self) -> Json {
        let access = |access: &Use| {
            json!({
                "kind": kind_name(access.kind),
                "offset": access.offset,
                "size": access.size,
                "at": self.place(access),
            })
        };
        let entity = |(kind, name, users): (_, _, &Users)| {
            let references = users.references().iter().map(|site| site.describe(self.module));
            json!({
                "kind": kind,
                "name": name,
                "read": users.is_read(),
                "written": users.is_written(),
                "escapes": users.escape().map(|escape| escape.describe(self.module)),
                "accesses": users.accesses().iter().map(access).collect::<Json>(),
                "references": references.collect::<Json>(),
            })
        };
        let shown = || self.shown.iter().copied();
        json!({
            "entities": shown().flat_map(|s| self.entities_of(s)).map(entity).collect::<Json>(),
            "unattributed": shown().flat_map(|f| self.unattributed(f)).collect::<Json>(),
        })
    }
}
