//! What the passes have to say: `--remarks`, the rewrites at a bisection's limit, and hints.

use clipo::ir::Name;
use clipo::manager::{PassManager, Remark};
use serde_json::json;

use super::args::{Args, RemarkFormat};

/// The counters under which a pass reports facts that only an export kept it from using.
const BLOCKED_BY_EXPORT: [&str; 2] =
    ["functions open to outside callers", "data open to outside stores"];

pub(crate) fn text(args: &Args, manager: &PassManager, only: Option<&Name>) -> String {
    // Unasked, they were collected for `--report`, or mark a bisection's limit.
    let is_at_limit = |r: &Remark| r.number.is_some() && r.number >= args.opt_bisect_limit;
    let remarks = manager.remarks().iter().filter(|r| args.remarks.is_some() || is_at_limit(r));
    let remarks = remarks.filter(|r| only.is_none_or(|name| r.symbol == *name));
    if args.wants_json_remarks() {
        return format!("{:#}\n", remarks.map(as_json).collect::<serde_json::Value>());
    }
    let mut text =
        match args.remarks == Some(Some(RemarkFormat::All)) || args.opt_bisect_limit.is_some() {
            true => remarks.map(|remark| format!("{remark}\n")).collect(),
            false => clipo::group_remarks(remarks),
        };
    if let Some(limit) = args.opt_bisect_limit {
        let seen = manager.rewrites_seen();
        text += &format!("note: made {} of the {seen} rewrites that came up\n", limit.min(seen));
    }
    let counters = manager.stats().passes.into_iter().flat_map(|pass| pass.counters);
    let mut blocked =
        counters.filter(|&(name, count)| BLOCKED_BY_EXPORT.contains(&name) && count > 0);
    if args.export.is_none() && !args.advise && blocked.next().is_some() {
        text += "note: an open world stopped propagation, since anything may use an exported \
                 definition; name the real entry points with --export=NAMES\n";
    }
    text
}

fn as_json(remark: &Remark) -> serde_json::Value {
    json!({
        "pass": remark.pass,
        "kind": remark.kind.to_string(),
        "symbol": remark.symbol.to_string(),
        "file": remark.place.as_ref().map(|place| &*place.file),
        "line": remark.place.as_ref().map(|place| place.line),
        "number": remark.number,
        "message": remark.message,
    })
}
