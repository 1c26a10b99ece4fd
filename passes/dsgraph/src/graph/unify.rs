//! Adding facts to a graph, and the merging of nodes and fields that follows from them.

use clipo_analysis::gcd;
use clipo_ir::Symbol;
use cranelift_codegen::entity::EntityRef;
use smallvec::SmallVec;

use super::{Graph, NodeData, Step};
use crate::{AccessTypes, Cell, Field, Flags, Label, Node, TO_THE_END};

/// A node folds rather than track an offset this large, so no sum of two overflows or wraps.
const OFFSET_LIMIT: i64 = 1 << 29;

impl Graph {
    /// The origin of a new node.
    pub fn add_node(&mut self, flags: Flags) -> Cell {
        let forward = Cell::from(self.nodes.next_key());
        let stride = u32::from(flags.contains(Flags::FOLDED));
        self.nodes.push(NodeData { forward, flags, stride, fields: SmallVec::new() });
        forward
    }

    /// Adds all of `other`, and gives the amount by which its node numbers grow.
    pub fn append(&mut self, other: &Self) -> u32 {
        let base = self.nodes.len() as u32;
        self.nodes.reserve(other.nodes.len());
        for data in other.nodes.values() {
            let mut data = data.clone();
            data.forward = data.forward.renumbered(base);
            data.fields.iter_mut().for_each(|field| field.link = field.link.renumbered(base));
            self.nodes.push(data);
        }
        for &(node, function) in &other.functions {
            self.functions.push((Cell::from(node).renumbered(base).node, function));
        }
        for &(cell, label) in &other.labels {
            self.add_label(cell.renumbered(base), label);
        }
        base
    }

    /// Says that `cell` is the place with this label, here and in the globals graph.
    pub fn add_label(&mut self, cell: Cell, label: Label) {
        let known = *self.by_label.entry(label).or_insert_with(|| {
            self.labels.push((cell, label));
            cell
        });
        self.unify(known, cell);
        self.mark(cell, Flags::SHARED);
    }

    /// The cell that has `label`, in a new node with `flags` if there is none.
    pub fn label(&mut self, label: Label, flags: Flags) -> Cell {
        let cell = self.labelled(label).unwrap_or_else(|| self.add_node(flags));
        self.add_label(cell, label);
        self.mark(cell, flags);
        cell
    }

    /// Says that `cell` may be the address of `function`.
    pub fn add_function(&mut self, cell: Cell, function: Symbol) {
        self.mark(cell, Flags::CODE | Flags::OBJECT);
        self.functions.push((cell.node, function));
    }

    /// `cell` in terms of a live node.
    pub fn find(&mut self, cell: Cell) -> Cell {
        if self.nodes[cell.node].forward.node == cell.node {
            return cell;
        }
        let cell = self.shift_queued(cell, 0);
        self.settle();
        cell
    }

    /// The cell `distance` bytes on from `cell`.
    pub fn shift(&mut self, cell: Cell, distance: i64) -> Cell {
        let cell = self.shift_queued(cell, distance);
        self.settle();
        cell
    }

    /// Adds flags to the node of `cell`.
    pub fn mark(&mut self, cell: Cell, flags: Flags) {
        self.mark_queued(cell, flags);
        self.settle();
    }

    /// Makes two cells one.
    pub fn unify(&mut self, a: Cell, b: Cell) {
        self.unify_queued(a, b);
        self.settle();
    }

    /// Says that a value of `cell` may be off by any multiple of `stride`.
    pub fn add_stride(&mut self, cell: Cell, stride: u64) {
        if stride != 0 {
            let node = self.shift_queued(cell, 0).node;
            self.restride(node, if stride < OFFSET_LIMIT as u64 { stride as u32 } else { 1 });
            self.settle();
        }
    }

    /// What the `size` bytes at `cell` hold. If `value` is given, it is among that.
    pub fn link(&mut self, cell: Cell, size: i32, types: AccessTypes, value: Option<Cell>) -> Cell {
        let cell = self.shift_queued(cell, 0);
        let link = self.place(cell.node, cell.offset.into(), size, types, value);
        self.settle();
        link
    }

    /// Shortens every chain of merged nodes to one step, and sorts labels and functions by node.
    pub fn tidy(&mut self) {
        for index in 0..self.nodes.len() {
            self.find(Node::new(index).into());
        }
        for node in (0..self.nodes.len()).map(Node::new) {
            for position in 0..self.nodes[node].fields.len() {
                let link = self.resolve(self.nodes[node].fields[position].link);
                self.nodes[node].fields[position].link = link;
            }
        }
        for index in 0..self.labels.len() {
            self.labels[index].0 = self.find(self.labels[index].0);
        }
        self.labels.sort_unstable();
        self.sort_functions();
    }

    /// Does as much of [`tidy`](Self::tidy) as [`functions_of`](Self::functions_of) needs.
    pub fn sort_functions(&mut self) {
        for index in 0..self.functions.len() {
            self.functions[index].0 = self.find(self.functions[index].0.into()).node;
        }
        self.functions.sort_unstable();
        self.functions.dedup();
    }

    fn settle(&mut self) {
        while let Some(step) = self.steps.pop() {
            match step {
                Step::Unify(a, b) => self.unify_queued(a, b),
                Step::Mark(cell, flags) => self.mark_queued(cell, flags),
            }
        }
    }

    fn shift_queued(&mut self, cell: Cell, distance: i64) -> Cell {
        let mut root = cell.node;
        let mut total = 0_i64;
        while self.nodes[root].forward.node != root {
            total += i64::from(self.nodes[root].forward.offset);
            root = self.nodes[root].forward.node;
        }
        let mut node = cell.node;
        let mut rest = total;
        while node != root {
            let next = self.nodes[node].forward;
            self.nodes[node].forward = self.bounded(root, rest);
            node = next.node;
            rest -= i64::from(next.offset);
        }
        self.bounded(root, distance.saturating_add(total + i64::from(cell.offset)))
    }

    fn bounded(&mut self, node: Node, offset: i64) -> Cell {
        if (-OFFSET_LIMIT..OFFSET_LIMIT).contains(&offset) {
            return Cell { node, offset: offset as i32 };
        }
        self.steps.push(Step::Mark(node.into(), Flags::FOLDED));
        node.into()
    }

    fn mark_queued(&mut self, cell: Cell, flags: Flags) {
        let node = self.shift_queued(cell, 0).node;
        let data = &mut self.nodes[node];
        let old = data.flags;
        if old.contains(flags) {
            return;
        }
        data.flags |= flags;
        let passed_on = data.flags.inherited();
        if passed_on != old.inherited() {
            self.steps.extend(data.fields.iter().map(|field| Step::Mark(field.link, passed_on)));
        }
        if flags.contains(Flags::FOLDED) {
            self.restride(node, 1);
        }
    }

    fn unify_queued(&mut self, a: Cell, b: Cell) {
        let mut kept = self.shift_queued(a, 0);
        let mut merged = self.shift_queued(b, 0);
        if kept.node == merged.node {
            // One value is at both offsets, so all that differ by their distance are one place.
            return self.restride(kept.node, kept.offset.abs_diff(merged.offset));
        }
        // The older node wins a tie, which keeps chains short when new nodes join an old one.
        let weight =
            |cell: Cell| (self.nodes[cell.node].fields.len(), std::cmp::Reverse(cell.node));
        if weight(kept) < weight(merged) {
            (kept, merged) = (merged, kept);
        }
        let origin = self.bounded(kept.node, i64::from(kept.offset) - i64::from(merged.offset));
        let data = &mut self.nodes[merged.node];
        data.forward = origin;
        let flags = data.flags;
        let stride = data.stride;
        let fields = std::mem::take(&mut data.fields);
        self.mark_queued(kept, flags);
        self.restride(kept.node, stride);
        for field in fields {
            let start = i64::from(field.start) + i64::from(origin.offset);
            self.place(kept.node, start, field.size(), field.types, Some(field.link));
        }
    }

    fn restride(&mut self, node: Node, stride: u32) {
        let data = &mut self.nodes[node];
        let stride = gcd(data.stride.into(), stride.into()) as u32;
        if stride == data.stride {
            return;
        }
        data.stride = stride;
        data.flags.set(Flags::FOLDED, stride == 1);
        for field in std::mem::take(&mut data.fields) {
            self.place(node, field.start.into(), field.size(), field.types, Some(field.link));
        }
    }

    /// Adds a field to a live node, merged with those that it overlaps, and gives its link.
    fn place(
        &mut self,
        node: Node,
        start: i64,
        size: i32,
        types: AccessTypes,
        value: Option<Cell>,
    ) -> Cell {
        let (start, end, mut is_torn) = self.range(node, start, size);
        let inherited = self.nodes[node].flags.inherited();
        let fields = &self.nodes[node].fields;
        let first = fields.partition_point(|field| field.end <= start);
        let count = fields[first..].iter().take_while(|field| field.start < end).count();
        let link = match (count, value) {
            (0, None) => self.add_node(inherited),
            (0, Some(value)) => {
                self.steps.push(Step::Mark(value, inherited));
                value
            }
            _ => fields[first].link,
        };
        let fields = &mut self.nodes[node].fields;
        let mut merged = Field { start, end, link, types };
        let held = fields[first..first + count].iter().map(|field| field.link).chain(value);
        self.steps
            .extend(held.filter(|&other| other != link).map(|other| Step::Unify(link, other)));
        for field in &fields[first..first + count] {
            // Words that overlap without lining up mix the bytes of two addresses.
            is_torn |= field.start != start && (field.start - start) % self.word != 0;
            merged.start = merged.start.min(field.start);
            merged.end = merged.end.max(field.end);
            merged.types = merged.types.union(field.types);
        }
        if count == 0 {
            fields.insert(first, merged);
        } else {
            fields[first] = merged;
            if count > 1 {
                fields.drain(first + 1..first + count);
            }
        }
        debug_assert!(fields[..first].last().is_none_or(|before| before.end <= merged.start));
        debug_assert!(fields.get(first + 1).is_none_or(|after| merged.end <= after.start));
        if is_torn {
            self.steps.push(Step::Mark(link, self.torn()));
        }
        link
    }

    /// Where a range lies once the node's stride is applied, and whether it then straddles itself.
    fn range(&mut self, node: Node, start: i64, size: i32) -> (i32, i32, bool) {
        let stride = self.nodes[node].stride as i32;
        let start = self.bounded(node, start).offset;
        if stride == 0 {
            let end = i64::from(start) + i64::from(size);
            let is_bounded = size != TO_THE_END && end < OFFSET_LIMIT;
            return (start, if is_bounded { end as i32 } else { TO_THE_END }, false);
        }
        let start = start.rem_euclid(stride);
        if size <= stride - start {
            return (start, start + size, false);
        }
        // It runs into the next element, so it may overlap any field of one.
        (0, stride, start % self.word != 0 || stride % self.word != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn word_at(graph: &mut Graph, cell: Cell, offset: i64) -> Node {
        let cell = graph.shift(cell, offset);
        let link = graph.link(cell, 8, AccessTypes::NONE, None);
        graph.find(link).node
    }

    #[test]
    fn merging_at_an_offset_lines_the_fields_up() {
        let mut graph = Graph::new(8);
        let outer = graph.add_node(Flags::HEAP);
        let inner = graph.add_node(Flags::READ);
        let first = word_at(&mut graph, outer, 0);
        let second = word_at(&mut graph, outer, 16);
        let owner = word_at(&mut graph, inner, -16);
        let embedded = graph.shift(outer, 16);
        graph.unify(embedded, inner);
        assert_eq!(graph.root(owner), graph.root(first));
        assert_ne!(graph.root(owner), graph.root(second));
        assert!(graph.flags(outer.node).contains(Flags::HEAP | Flags::READ));
    }

    #[test]
    fn strides_merge_by_their_greatest_common_divisor() {
        let mut graph = Graph::new(8);
        let array = graph.add_node(Flags::empty());
        let links = [0, 8, 16].map(|offset| word_at(&mut graph, array, offset));
        graph.add_stride(array, 48);
        let bumped = graph.shift(array, 32);
        graph.unify(array, bumped);
        assert_eq!(graph.stride(array.node), 16);
        assert_eq!(graph.root(links[0]), graph.root(links[2]));
        assert_ne!(graph.root(links[0]), graph.root(links[1]));
        assert!(!graph.flags(links[0]).contains(Flags::FOLDED));
    }

    #[test]
    fn words_that_overlap_in_part_are_torn() {
        let mut graph = Graph::new(8);
        let object = graph.add_node(Flags::empty());
        let low = word_at(&mut graph, object, 0);
        let high = word_at(&mut graph, object, 4);
        assert_eq!(graph.root(low), graph.root(high));
        assert!(graph.flags(low).contains(Flags::TORN));
    }

    #[test]
    fn an_escape_runs_down_a_long_list_without_recursion() {
        let mut graph = Graph::new(8);
        let head = graph.add_node(Flags::MEMORY);
        let tail = (0..200_000).fold(head.node, |node, _| word_at(&mut graph, node.into(), 0));
        assert!(!graph.flags(tail).contains(Flags::ESCAPED));
        graph.mark(head, Flags::ESCAPED);
        assert!(graph.flags(tail).contains(Flags::ESCAPED | Flags::UNKNOWN));
    }
}
