use resumegate_model::reachability::check;
use stateright::Model;

type Edge = (u8, u8);

struct Edges(&'static [Edge]);

impl Model for Edges {
    type State = u8;
    type Action = Edge;

    fn init_states(&self) -> Vec<u8> {
        vec![0]
    }

    fn actions(&self, state: &u8, actions: &mut Vec<Edge>) {
        actions.extend(self.0.iter().filter(|(from, _)| from == state));
    }

    fn next_state(&self, _: &u8, (_, to): Edge) -> Option<u8> {
        Some(to)
    }
}

fn dead_end(edges: &'static [Edge], unhelpful: &[Edge]) -> Option<Vec<u8>> {
    check(
        &Edges(edges),
        |&state| state == 9,
        |_, edge| !unhelpful.contains(edge),
    )
    .dead_end
}

#[test]
fn a_cycle_with_a_way_out_is_no_dead_end() {
    assert_eq!(dead_end(&[(0, 1), (1, 2), (2, 1), (2, 9)], &[]), None);
}

#[test]
fn a_cycle_without_one_is() {
    assert_eq!(
        dead_end(&[(0, 9), (0, 1), (1, 2), (2, 1)], &[]),
        Some(vec![0, 1])
    );
}

#[test]
fn unhelpful_steps_are_explored_but_not_counted_on() {
    let faults = [(0, 1), (1, 9)];
    assert_eq!(
        dead_end(&[(0, 9), (0, 1), (1, 9)], &faults),
        Some(vec![0, 1])
    );
}
