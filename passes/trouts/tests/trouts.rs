//! What the two tables say of small programs.

use clipo_ir::{Module, Name, Symbol};
use clipo_manager::{Format, ModuleAnalysis, PassManager, ReportRequest};
use clipo_trouts::{Allocation, Entity, EscapeCause, Layout, Trouts, Types, UseKind};
use cranelift_codegen::ir::{StackSlot, types};

fn manager(text: &str) -> PassManager {
    PassManager::new(Module::parse("a.clif", text).unwrap())
}

fn symbol(module: &Module, name: &str) -> Symbol {
    module.symbols().find(&Name::text(name)).unwrap()
}

/// A function in which `v1` is the address of the local `%d`, followed by `code`.
fn with_data(code: &str) -> PassManager {
    manager(&format!(
        ";! data %d size=32 align=8\n;! linkage %d local\n\
         function %f(i64) -> i64 {{\n gv0 = symbol %d\n fn0 = %g(i64)\n sig1 = ()\n\
         block0(v0: i64):\n v1 = symbol_value.i64 gv0\n {code}\n return v0\n}}\n"
    ))
}

#[test]
fn accesses_are_followed_through_arithmetic_in_any_block_order() {
    let mut manager = with_data(
        "jump block2
        block1:
            v4 = iadd v0, v3
            v5 = load.i32 v4
            store.i64 v0, v3+4
            v6 = atomic_rmw.i64 add v1, v0
            v7 = load.i8 v1+16
            v8 = load.i64 v0
            jump block3
        block2:
            v2 = iconst.i64 -12
            v3 = isub.i64 v1, v2
            v9 = icmp.i64 eq v3, v0
            jump block1
        block3:",
    );
    let (trouts, module) = manager.analysis::<Trouts>();
    let users = trouts.users(symbol(module, "d"));
    let fields: Vec<_> = users.fields().map(|field| (field.offset, field.accesses.len())).collect();
    assert_eq!(fields, [(None, 1), (Some(0), 1), (Some(16), 2)]);
    let at_16: Vec<_> = users.field(16).iter().map(|access| (access.kind, access.size)).collect();
    assert_eq!(at_16, [(UseKind::Store, 8), (UseKind::Load, 1)]);
    assert_eq!((users.escape(), users.references().len()), (None, 1));
    assert_eq!(trouts.unattributed(symbol(module, "f")).len(), 1);
}

#[test]
fn any_other_use_of_an_address_makes_its_object_written() {
    for (code, cause) in [
        ("v2 = load.i64 v1", None),
        ("trapz v1, user1", None),
        ("store v1, v0", Some(EscapeCause::Stored)),
        ("v2 = atomic_cas v0, v0, v1", Some(EscapeCause::Stored)),
        ("call fn0(v1)", Some(EscapeCause::Passed)),
        ("call_indirect sig1, v1()", Some(EscapeCause::Passed)),
        ("return v1\n block1:", Some(EscapeCause::Returned)),
        ("v2 = isub v0, v1", Some(EscapeCause::Computed)),
        ("v2 = iadd v1, v1", Some(EscapeCause::Computed)),
        ("v2 = bxor v1, v0", Some(EscapeCause::Computed)),
        ("v2 = select v0, v1, v0", Some(EscapeCause::Computed)),
        ("brif v0, block1(v1), block1(v0)\n block1(v2: i64):", Some(EscapeCause::Computed)),
    ] {
        let mut manager = with_data(code);
        let (trouts, module) = manager.analysis::<Trouts>();
        let users = trouts.users(symbol(module, "d"));
        assert_eq!(users.escape().map(|escape| escape.cause), cause, "{code}");
        assert_eq!(users.is_written(), cause.is_some(), "{code}");
    }
}

#[test]
fn a_slot_in_a_stack_map_escapes() {
    let mut manager = manager(
        "function %f(i64) {
            ss0 = explicit_slot 8
            ss1 = explicit_slot 8
            fn0 = %g()
        block0(v0: i64):
            v1 = stack_addr.i64 ss1
            store v0, v1
            call fn0(), stack_map=[i64 @ ss0+0]
            return
        }",
    );
    let (trouts, module) = manager.analysis::<Trouts>();
    let slot =
        |number| trouts.users(Entity::Slot(symbol(module, "f"), StackSlot::from_u32(number)));
    let reason = slot(0).escape().unwrap().describe(module);
    assert_eq!(reason, "its address is known to the runtime at a.clif:8 in %f");
    assert!(slot(0).is_read() && slot(1).is_written() && !slot(1).is_read());
}

#[test]
fn the_report_has_both_forms_and_needs_no_pointer_analysis() {
    let mut manager = with_data("store v0, v1+8");
    let (trouts, module) = manager.analysis::<Trouts>();
    let report = |format| trouts.report(module, &ReportRequest::new(format, None)).unwrap();
    let lines = "data %d: accesses=1 references=1 written\n  store +8:8 at a.clif:9 in %f\n";
    assert!(report(Format::Text).contains(lines), "{}", report(Format::Text));
    let json: serde_json::Value = report(Format::Json).parse().unwrap();
    let data = json["entities"].as_array().unwrap().iter().find(|entity| entity["name"] == "%d");
    assert_eq!(data.unwrap()["accesses"][0]["offset"], 8);
    assert!(manager.stats().analyses.iter().all(|row| !row.name.contains("dsa")));
}

const LISTS: &str = "
function %sum(i64) -> i32 {
block0(v0: i64):
    jump block1(v0)
block1(v1: i64):
    v2 = load.i32 notrap v1+8
    v3 = load.i64 notrap v1
    brif v3, block1(v3), block2
block2:
    return v2
}

function %ring(i32) {
    fn0 = %malloc(i64) -> i64 system_v
block0(v0: i32):
    v1 = iconst.i64 16
    v2 = call fn0(v1)
    v3 = call fn0(v1)
    store notrap v3, v2
    store notrap v2, v3
    store notrap v0, v2+8
    store notrap v0, v3+8
    return
}";

#[test]
fn a_recursive_layout_is_one_type_however_it_is_unrolled() {
    let mut manager = manager(LISTS);
    let (table, _) = manager.analysis::<Types>();
    let records: Vec<_> =
        table.iter().filter(|(_, t)| matches!(t.layout, Layout::Record(_))).collect();
    let [(id, node)] = records[..] else { panic!("{records:?}") };
    let (next, number) = (node.pointer.unwrap(), table.find(&Layout::Value(types::I32)).unwrap());
    assert_eq!(node.layout, Layout::Record(vec![(0, next), (8, number)]));
    assert_eq!(table.users(next).layout, Layout::Pointer(id));
    assert!(matches!(node.allocations[..], [Allocation::Call(..), Allocation::Call(..)]));
}

#[test]
fn casts_and_arrays_are_listed_under_the_types_that_they_concern() {
    let mut manager = manager(
        "function %f(i64, i64, i64) -> i16 {
        block0(v0: i64, v1: i64, v2: i64):
            v3 = iconst.i64 16
            v4 = isub v0, v3
            v5 = load.f64 notrap v4
            v6 = load.i8 notrap v0
            v7 = iconst.i64 8
            v8 = iadd v4, v7
            v9 = load.f32 notrap v8
            v10 = imul v2, v3
            v11 = iadd v1, v10
            v12 = load.i32 notrap v11
            v13 = ireduce.i16 v12
            v14 = uextend.i16 v6
            v15 = sextend.i16 v6
            return v13
        }",
    );
    let (table, module) = manager.analysis::<Types>();
    let id = |ty| table.find(&Layout::Value(ty)).unwrap();
    let counts = |id| (table.users(id).upcasts, table.users(id).downcasts);
    let fields = vec![(0, id(types::F64)), (8, id(types::F32)), (16, id(types::I8))];
    assert_eq!(counts(table.find(&Layout::Record(fields)).unwrap()), (0, 1));
    assert_eq!((counts(id(types::F32)), counts(id(types::I16))), ((1, 0), (2, 1)));
    let array = table.find(&Layout::Array { element: id(types::I32), stride: 16 }).unwrap();
    assert_eq!(table.users(id(types::I32)).arrays, [array]);
    let text = table.report(module, &ReportRequest::default()).unwrap();
    assert!(
        text.contains("{ 0: f64, 8: f32, 16: i8 }: allocations=0 upcasts=0 downcasts=1"),
        "{text}"
    );
}
