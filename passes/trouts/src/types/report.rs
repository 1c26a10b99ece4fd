//! The type table as text and as JSON.

use std::fmt::{self, Write};

use clipo_ir::Module;
use clipo_manager::{Format, ReportRequest};
use cranelift_codegen::entity::EntitySet;
#[cfg(feature = "json")]
use serde_json::{Value as Json, json};

use super::{Allocation, Cast, Direction, Layout, TypeId, TypeUsers, Types};
use crate::Site;

/// With one function requested, that is the types that it allocates or casts to, and those they are made of.
pub(super) fn render(types: &Types, module: &Module, request: &ReportRequest) -> Option<String> {
    let report = Report { types, module, request };
    match request.format {
        Format::Text => report.text().ok(),
        #[cfg(feature = "json")]
        Format::Json => {
            let rows: Json = report.shown().map(|(id, users)| report.json(id, users)).collect();
            Some(format!("{:#}\n", json!({ "types": rows })))
        }
        _ => None,
    }
}

struct Report<'a> {
    types: &'a Types,
    module: &'a Module,
    request: &'a ReportRequest,
}

fn cast_name(cast: &Cast) -> &'static str {
    match cast.direction {
        Direction::Up => "upcast",
        Direction::Down => "downcast",
        Direction::Across => "cast",
    }
}

impl Report<'_> {
    fn shown(&self) -> impl Iterator<Item = (TypeId, &TypeUsers)> {
        let is_wanted = |(_, users): &(_, &TypeUsers)| {
            self.request.function.is_none()
                || self.allocations(users).next().is_some()
                || self.casts(users).next().is_some()
        };
        let mut pending: Vec<_> = self.types.iter().filter(is_wanted).map(|(id, _)| id).collect();
        let mut shown = EntitySet::new();
        while let Some(id) = pending.pop() {
            match &self.types.users(id).layout {
                _ if !shown.insert(id) => {}
                Layout::Pointer(inner) | Layout::Array { element: inner, .. } => {
                    pending.push(*inner)
                }
                Layout::Record(fields) => pending.extend(fields.iter().map(|&(_, field)| field)),
                Layout::Value(_) | Layout::Opaque => {}
            }
        }
        self.types.iter().filter(move |&(id, _)| shown.contains(id))
    }

    fn allocations(&self, users: &TypeUsers) -> impl Iterator<Item = String> {
        let name = |symbol| self.module.symbols().name(symbol);
        users.allocations.iter().filter_map(move |&allocation| match allocation {
            Allocation::Data(data) => self.request.includes(data).then(|| name(data).to_string()),
            Allocation::Slot(f, slot) => {
                self.request.includes(f).then(|| format!("{}:{slot}", name(f)))
            }
            Allocation::Call(f, call) => {
                self.request.includes(f).then(|| Site::Inst(f, call).describe(self.module))
            }
        })
    }

    fn casts(&self, users: &TypeUsers) -> impl Iterator<Item = (&'static str, String)> {
        let casts = users.casts.iter().filter(|cast| self.request.includes(cast.function));
        casts.map(|cast| {
            (cast_name(cast), Site::Inst(cast.function, cast.inst).describe(self.module))
        })
    }

    /// A value type goes by its name in CLIF, and any other by its id.
    fn name(&self, id: TypeId) -> String {
        match self.types.users(id).layout {
            Layout::Value(ty) => ty.to_string(),
            _ => id.to_string(),
        }
    }

    fn layout(&self, layout: &Layout) -> String {
        match layout {
            Layout::Value(_) => "value".to_owned(),
            Layout::Pointer(pointee) => format!("*{}", self.name(*pointee)),
            Layout::Array { element, stride } => {
                format!("[{}; stride {stride}]", self.name(*element))
            }
            Layout::Record(fields) => {
                let fields =
                    fields.iter().map(|&(offset, ty)| format!("{offset}: {}", self.name(ty)));
                format!("{{ {} }}", fields.collect::<Vec<_>>().join(", "))
            }
            Layout::Opaque => "opaque".to_owned(),
        }
    }

    fn text(&self) -> Result<String, fmt::Error> {
        let mut out = String::new();
        for (id, users) in self.shown() {
            let TypeUsers { upcasts, downcasts, .. } = users;
            let name = self.name(id);
            let layout = self.layout(&users.layout);
            let count = users.allocations.len();
            writeln!(
                out,
                "{name} = {layout}: allocations={count} upcasts={upcasts} downcasts={downcasts}"
            )?;
            users
                .pointer
                .iter()
                .try_for_each(|pointer| writeln!(out, "  pointer type {pointer}"))?;
            users.arrays.iter().try_for_each(|array| writeln!(out, "  array type {array}"))?;
            self.allocations(users).try_for_each(|site| writeln!(out, "  allocated at {site}"))?;
            self.casts(users).try_for_each(|(kind, site)| writeln!(out, "  {kind} at {site}"))?;
        }
        Ok(out)
    }

    #[cfg(feature = "json")]
    fn json(&self, id: TypeId, users: &TypeUsers) -> Json {
        let casts = self.casts(users).map(|(kind, site)| json!({ "kind": kind, "at": site }));
        json!({
            "name": self.name(id),
            "layout": self.layout(&users.layout),
            "allocations": self.allocations(users).collect::<Json>(),
            "casts": casts.collect::<Json>(),
            "upcasts": users.upcasts,
            "downcasts": users.downcasts,
            "pointer": users.pointer.map(|pointer| pointer.to_string()),
            "arrays": users.arrays.iter().map(TypeId::to_string).collect::<Json>(),
        })
    }
}
