//! Runs stateright's breadth-first search, and turns what it finds into verdicts.

use std::hash::Hash;
use std::time::Instant;

use stateright::{Checker, Expectation, HasDiscoveries, Model, Property};

use crate::reachability;
use crate::report::{Claim, Report, Verdict};

/// A model that can tell a path in words.
pub trait Narrated:
    Model<State: Clone + Hash + Eq + Send + Sync, Action: Clone + PartialEq>
    + Clone
    + Send
    + Sync
    + 'static
{
    fn retell(&self, path: &[Self::State]) -> Vec<String>;
}

/// Each step of a path, with the states before and after it.
pub fn steps<'a, M: Narrated>(
    model: &'a M,
    path: &'a [M::State],
) -> impl Iterator<Item = (&'a M::State, M::Action, &'a M::State)> {
    path.windows(2).map(|pair| {
        let mut steps = model.next_steps(&pair[0]).into_iter();
        let found = steps.find(|(_, next)| *next == pair[1]);
        (&pair[0], found.expect("a real path").0, &pair[1])
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    FirstViolation,
    Exhausted,
}

/// Stateright drops the successors of a state that settles every property. This one never is settled.
pub fn keep_searching<M: Model>() -> Property<M> {
    Property::always(KEEP_SEARCHING, |_, _| true)
}

const KEEP_SEARCHING: &str = "keep_searching";

/// No step does this harm.
macro_rules! never {
    ($name:literal, $harm:expr) => {
        Property::always($name, |_, world: &World| world.ghost.harm != Some($harm))
    };
}

/// Some step does, which is a stated limit of the gate.
macro_rules! reached {
    ($name:literal, $harm:expr) => {
        Property::sometimes($name, |_, world: &World| world.ghost.harm == Some($harm))
    };
}

pub(crate) use {never, reached};

pub fn search<M: Narrated>(model: &M, title: String, until: Until) -> Report {
    let started = Instant::now();
    let finish = match until {
        Until::FirstViolation => HasDiscoveries::AnyFailures,
        Until::Exhausted => HasDiscoveries::All,
    };
    let builder = model.clone().checker().finish_when(finish);
    let checker = builder.spawn_bfs().join();
    let found = checker.discoveries();
    let mut properties = model.properties();
    properties.retain(|property| property.name != KEEP_SEARCHING);
    let violated = |property: &Property<M>| {
        property.expectation == Expectation::Always && found.contains_key(property.name)
    };
    let exhausted = until == Until::Exhausted || !properties.iter().any(violated);
    let claim = |property: &Property<M>| Claim {
        name: property.name,
        verdict: match (&property.expectation, found.contains_key(property.name)) {
            (Expectation::Sometimes, true) => Verdict::Reached,
            (_, true) => Verdict::Violated(model.retell(&shortest(model, property))),
            _ if !exhausted => Verdict::Undecided,
            (Expectation::Sometimes, false) => Verdict::NotReached,
            (_, false) => Verdict::Holds,
        },
    };
    Report {
        title,
        distinct_states: checker.unique_state_count(),
        exhausted,
        claims: properties.iter().map(claim).collect(),
        elapsed: started.elapsed(),
    }
}

/// Check the safety properties and then, if they hold, that steps that help can always end the run.
pub fn search_to_the_end<M: Narrated>(
    model: &M,
    title: String,
    has_ended: impl Fn(&M::State) -> bool,
    helps: impl Fn(&M::State, &M::Action) -> bool,
) -> Report {
    let started = Instant::now();
    let mut report = search(model, title, Until::FirstViolation);
    let mut verdict = Verdict::Undecided;
    if report.exhausted {
        let found = reachability::check(model, has_ended, helps);
        assert_eq!(
            found.distinct_states, report.distinct_states,
            "the two searches saw different graphs"
        );
        verdict = found.dead_end.map_or(Verdict::Holds, |path| {
            let mut trace = model.retell(&path);
            trace.push("from here, nothing finishes the run".into());
            Verdict::Violated(trace)
        });
    }
    let name = "can_finish";
    report.claims.insert(0, Claim { name, verdict });
    report.elapsed = started.elapsed();
    report
}

/// Stateright keeps a property's last counterexample, unless that property is the only one.
fn shortest<M: Narrated>(model: &M, property: &Property<M>) -> Vec<M::State> {
    let alone = OneProperty(model.clone(), property.clone());
    let found = alone.checker().spawn_bfs().join().discovery(property.name);
    found.expect("the search is deterministic").into_states()
}

struct OneProperty<M: Model>(M, Property<M>);

impl<M: Model> Model for OneProperty<M> {
    type State = M::State;
    type Action = M::Action;

    fn init_states(&self) -> Vec<M::State> {
        self.0.init_states()
    }

    fn actions(&self, state: &M::State, actions: &mut Vec<M::Action>) {
        self.0.actions(state, actions);
    }

    fn next_state(&self, state: &M::State, action: M::Action) -> Option<M::State> {
        self.0.next_state(state, action)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![Property::always(self.1.name, |Self(model, only), state| {
            (only.condition)(model, state)
        })]
    }
}
