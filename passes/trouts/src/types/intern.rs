//! Finds which nodes of a graph unfold to the same tree, so that recursive types are equal by structure.
//!
//! This is Hopcroft's minimization of an automaton. Nodes start in classes by label. A class is split
//! whenever only some of its members have their nth child in another class, and only the smaller half
//! is looked at again, which bounds the work by m log n.

use std::hash::Hash;
use std::ops::Range;

use rustc_hash::FxHashMap;

/// A class for each node, numbered in order of first appearance. Nodes with equal labels must have
/// equally many children.
pub(super) fn classes<L: Hash + Eq>(nodes: &[(L, Vec<usize>)]) -> Vec<usize> {
    let mut partition = Partition::new(numbered(nodes.iter().map(|(label, _)| label)));
    let mut parents = vec![Vec::new(); nodes.len()];
    for (parent, (_, children)) in nodes.iter().enumerate() {
        for (position, &child) in children.iter().enumerate() {
            parents[child].push((position, parent));
        }
    }
    let mut splitter = 0;
    while let Some(range) = partition.ranges.get(splitter) {
        splitter += 1;
        let members = &partition.members[range.clone()];
        let mut edges: Vec<_> = members.iter().flat_map(|&child| &parents[child]).collect();
        edges.sort_unstable();
        for group in edges.chunk_by(|a, b| a.0 == b.0) {
            partition.split(group.iter().map(|&&(_, parent)| parent));
        }
    }
    numbered(partition.class_of)
}

/// Equal items get equal numbers, in order of first appearance.
fn numbered<T: Hash + Eq>(items: impl IntoIterator<Item = T>) -> Vec<usize> {
    let mut numbers = FxHashMap::default();
    let number = |item| {
        let next = numbers.len();
        *numbers.entry(item).or_insert(next)
    };
    items.into_iter().map(number).collect()
}

struct Partition {
    /// The nodes, with each class in one range.
    members: Vec<usize>,
    ranges: Vec<Range<usize>>,
    /// For each node, its index in `members` and its class.
    index_of: Vec<usize>,
    class_of: Vec<usize>,
    /// During a split, how many members at the front of each class are chosen.
    chosen: Vec<usize>,
}

impl Partition {
    fn new(class_of: Vec<usize>) -> Self {
        let mut members: Vec<_> = (0..class_of.len()).collect();
        members.sort_by_key(|&node| class_of[node]);
        let mut index_of = vec![0; members.len()];
        let mut ranges = Vec::<Range<usize>>::new();
        for (index, &node) in members.iter().enumerate() {
            index_of[node] = index;
            ranges.resize(class_of[node] + 1, index..index);
            ranges[class_of[node]].end += 1;
        }
        Self { chosen: vec![0; members.len()], members, ranges, index_of, class_of }
    }

    /// Parts `nodes`, which are distinct, from the rest of their classes. The smaller part is the new class.
    fn split(&mut self, nodes: impl Iterator<Item = usize>) {
        let mut touched = Vec::new();
        for node in nodes {
            let class = self.class_of[node];
            touched.extend((self.chosen[class] == 0).then_some(class));
            let front = self.ranges[class].start + self.chosen[class];
            let other = self.members[front];
            self.members.swap(front, self.index_of[node]);
            self.index_of.swap(node, other);
            self.chosen[class] += 1;
        }
        for class in touched {
            let Range { start, end } = self.ranges[class];
            let middle = start + std::mem::take(&mut self.chosen[class]);
            let mut parts = [start..middle, middle..end];
            parts.sort_by_key(|part| part.len());
            let [smaller, larger] = parts;
            if !smaller.is_empty() {
                for &node in &self.members[smaller.clone()] {
                    self.class_of[node] = self.ranges.len();
                }
                self.ranges[class] = larger;
                self.ranges.push(smaller);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cycle_equals_its_unrolling() {
        let nodes = [('a', vec![0]), ('a', vec![2]), ('a', vec![1]), ('a', vec![4]), ('b', vec![])];
        assert_eq!(classes(&nodes), [0, 0, 0, 1, 2]);
    }

    #[test]
    fn it_agrees_with_refinement_to_a_fixpoint() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let count = rng.usize(1..40);
            let mut node = |_| {
                let arity = rng.usize(..3);
                (arity, (0..arity).map(|_| rng.usize(..count)).collect::<Vec<_>>())
            };
            let nodes: Vec<_> = (0..count).map(&mut node).collect();
            let mut expected = vec![0; count];
            for _ in 0..=count {
                let of =
                    |children: &[usize]| children.iter().map(|&c| expected[c]).collect::<Vec<_>>();
                expected = numbered(nodes.iter().map(|(label, children)| (label, of(children))));
            }
            assert_eq!(classes(&nodes), expected, "seed {seed}");
        }
    }
}
