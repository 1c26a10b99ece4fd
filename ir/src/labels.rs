//! Value labels, by which a debugger finds a variable.
//!
//! Passes know nothing of them. A value that is replaced becomes an alias, a copy is logged, and the
//! repair of SSA form adds block parameters; from those the labels are worked out once, at the end.

use std::collections::BTreeMap;

use cranelift_codegen::entity::EntityRef;
use cranelift_codegen::ir::{
    Function, RelSourceLoc, Value, ValueLabel, ValueLabelAssignments, ValueLabelStart,
};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub(crate) type Labels = SmallVec<[ValueLabel; 2]>;

/// The labels of each value that is not an alias, with those of its aliases and of what it copies.
pub(crate) fn by_value(func: &Function) -> BTreeMap<Value, Labels> {
    let dfg = &func.dfg;
    let mut labels = BTreeMap::<Value, Labels>::new();
    let assignments = || dfg.values_labels.iter().flatten();
    for (&value, assignment) in assignments() {
        if let ValueLabelAssignments::Starts(starts) = assignment {
            let own = starts.iter().map(|start| start.label);
            join(labels.entry(dfg.resolve_aliases(value)).or_default(), own);
        }
    }
    // A copy is newer than its original, so in this order a copy of a copy gets its labels too.
    for (&copy, assignment) in assignments() {
        if let &ValueLabelAssignments::Alias { value, .. } = assignment
            && let Some(original) = labels.get(&dfg.resolve_aliases(value)).cloned()
        {
            join(labels.entry(dfg.resolve_aliases(copy)).or_default(), original);
        }
    }
    labels
}

/// Gives `value` one more label, if the function has labels at all.
pub(crate) fn add(func: &mut Function, value: Value, label: ValueLabel) {
    let Some(all) = &mut func.dfg.values_labels else { return };
    let fresh = ValueLabelAssignments::Starts(Vec::new());
    // A copy has its original's labels through that one, and needs no others.
    if let ValueLabelAssignments::Starts(starts) = all.entry(value).or_insert(fresh) {
        starts.push(ValueLabelStart { from: RelSourceLoc::default(), label });
    }
}

/// Makes the labels of `original` those of `copy` too.
pub(crate) fn note_copy(func: &mut Function, original: Value, copy: Value) {
    if let Some(all) = &mut func.dfg.values_labels {
        let from = RelSourceLoc::default();
        all.entry(copy).or_insert(ValueLabelAssignments::Alias { from, value: original });
    }
}

/// Puts each label on the values that now hold its variable. Cranelift drops those of an alias.
///
/// The values from number `first_new` on were made by passes.
pub(crate) fn settle(func: &mut Function, first_new: usize) {
    let mut labels = by_value(func);
    if labels.is_empty() {
        return;
    }
    label_new_params(func, first_new, &mut labels);
    func.dfg.values_labels = Some(BTreeMap::new());
    for (value, labels) in labels {
        labels.into_iter().for_each(|label| add(func, value, label));
    }
}

/// A new block parameter holds a variable if each of its arguments does.
fn label_new_params(func: &Function, first_new: usize, labels: &mut BTreeMap<Value, Labels>) {
    let dfg = &func.dfg;
    let mut feeds = FxHashMap::<Value, Vec<Value>>::default();
    for branch in func.layout.blocks().filter_map(|block| func.layout.last_inst(block)) {
        for edge in dfg.insts[branch].branch_destination(&dfg.jump_tables, &dfg.exception_tables) {
            let params = dfg.block_params(edge.block(&dfg.value_lists));
            for (&param, arg) in params.iter().zip(edge.args(&dfg.value_lists)) {
                if let Some(arg) = arg.as_value()
                    && param.index() >= first_new
                    && !labels.contains_key(&param)
                {
                    feeds.entry(dfg.resolve_aliases(arg)).or_default().push(param);
                }
            }
        }
    }
    // A parameter starts with the labels of the first argument that reaches it and only loses them,
    // so a cycle of parameters keeps what comes into it.
    let is_source =
        |value: &Value| labels.contains_key(value) || !is_new_param(func, *value, first_new);
    let mut pending: Vec<Value> = feeds.keys().copied().filter(is_source).collect();
    while let Some(arg) = pending.pop() {
        let given = labels.get(&arg).cloned().unwrap_or_default();
        for &param in feeds.get(&arg).into_iter().flatten() {
            let before = labels.get(&param).map(Labels::len);
            let held = labels.entry(param).or_insert_with(|| given.clone());
            held.retain(|label| given.contains(label));
            if before != Some(held.len()) {
                pending.push(param);
            }
        }
    }
}

fn is_new_param(func: &Function, value: Value, first_new: usize) -> bool {
    value.index() >= first_new && func.dfg.value_def(value).inst().is_none()
}

fn join(labels: &mut Labels, more: impl IntoIterator<Item = ValueLabel>) {
    for label in more {
        if !labels.contains(&label) {
            labels.push(label);
        }
    }
}
