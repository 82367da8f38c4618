//! Whether a goal can be reached from every reachable state.
//!
//! Stateright's `eventually` asks something else (every path gets there), and misses cycles.

use std::collections::hash_map::{DefaultHasher, Entry};
use std::collections::{HashMap, VecDeque};
use std::hash::{Hash, Hasher};

use stateright::Model;

pub struct Reachability<State> {
    pub distinct_states: usize,
    /// A shortest path to a state from which the goal is out of reach.
    pub dead_end: Option<Vec<State>>,
}

/// Explore by every action, then walk back from the goals by the `helpful` ones alone.
pub fn check<M: Model<State: Hash>>(
    model: &M,
    is_goal: impl Fn(&M::State) -> bool,
    helpful: impl Fn(&M::State, &M::Action) -> bool,
) -> Reachability<M::State> {
    let mut graph = Graph::default();
    let mut frontier = VecDeque::new();
    for state in model.init_states() {
        if let (node, true) = graph.insert(&state, None) {
            frontier.push_back((node, state));
        }
    }
    let mut goals = Vec::new();
    let mut actions = Vec::new();
    while let Some((from, state)) = frontier.pop_front() {
        if is_goal(&state) {
            goals.push(from);
        }
        model.actions(&state, &mut actions);
        for action in actions.drain(..) {
            let helps = helpful(&state, &action);
            let Some(next) = model.next_state(&state, action) else {
                continue;
            };
            let (to, is_new) = graph.insert(&next, Some(from));
            if helps {
                graph.helpful_edges.push((to, from));
            }
            if is_new {
                frontier.push_back((to, next));
            }
        }
    }
    let stuck = graph.first_cut_off_from(goals);
    Reachability {
        distinct_states: graph.parents.len(),
        dead_end: stuck.map(|node| graph.path_to(model, node)),
    }
}

/// States are numbered in breadth-first order.
type Node = u32;

#[derive(Default)]
struct Graph {
    nodes: HashMap<u64, Node>,
    parents: Vec<Option<Node>>,
    /// Target first, since they are walked backwards.
    helpful_edges: Vec<(Node, Node)>,
}

impl Graph {
    fn insert(&mut self, state: &impl Hash, parent: Option<Node>) -> (Node, bool) {
        match self.nodes.entry(fingerprint(state)) {
            Entry::Occupied(known) => (*known.get(), false),
            Entry::Vacant(slot) => {
                let node = Node::try_from(self.parents.len()).expect("fewer than 2^32 states");
                self.parents.push(parent);
                (*slot.insert(node), true)
            }
        }
    }

    fn first_cut_off_from(&mut self, mut pending: Vec<Node>) -> Option<Node> {
        self.helpful_edges.sort_unstable();
        let edges = &self.helpful_edges;
        let mut reaches = vec![false; self.parents.len()];
        for &goal in &pending {
            reaches[goal as usize] = true;
        }
        while let Some(node) = pending.pop() {
            let first = edges.partition_point(|&(to, _)| to < node);
            for &(_, from) in edges[first..].iter().take_while(|&&(to, _)| to == node) {
                if !std::mem::replace(&mut reaches[from as usize], true) {
                    pending.push(from);
                }
            }
        }
        (0..).zip(reaches).find(|(_, ok)| !ok).map(|(node, _)| node)
    }

    fn path_to<M: Model<State: Hash>>(&self, model: &M, end: Node) -> Vec<M::State> {
        let back = std::iter::successors(Some(end), |&node| self.parents[node as usize]);
        let mut path = Vec::new();
        for node in back.collect::<Vec<_>>().into_iter().rev() {
            let options = match path.last() {
                None => model.init_states(),
                Some(last) => model.next_states(last),
            };
            let is_next = |state: &M::State| self.nodes[&fingerprint(state)] == node;
            path.extend(options.into_iter().find(is_next));
        }
        path
    }
}

/// Not stateright's hash, so that a collision in either search shows as a different count.
fn fingerprint(state: &impl Hash) -> u64 {
    let mut bytes = Bytes(Vec::with_capacity(512));
    state.hash(&mut bytes);
    bytes.finish()
}

/// Gathers a state's many small fields, which are much quicker to hash in one piece.
struct Bytes(Vec<u8>);

impl Hasher for Bytes {
    fn write(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    fn finish(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        hasher.write(&self.0);
        hasher.finish()
    }
}
