//! Which steps are possible in a state, and where each leads.

use resumegate::{trusts_key, Receipt};
use stateright::{Model, Property};

use super::ghost::Limit;
use super::store::Record;
use super::worker::moves;
use super::world::{Action, At, Graph, Label, Move, Plan, Style, Worker, World, MAX_WIDTH, STYLES};
use super::{properties, Payments};

impl Model for Payments {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let labels = match self.bounds.details_only {
            true => &[Label::Details][..],
            false => &[Label::Nothing, Label::Details, Label::Identity],
        };
        let start = |style, label| World {
            style,
            label,
            ..World::default()
        };
        let starts = |&label| STYLES.map(|style| start(style, label));
        labels.iter().flat_map(starts).collect()
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        let is_calling = |lane| matches!(world.at(lane), At::Calling { .. });
        let has_key = |record: &Record| record.receipt == Receipt::Intent { idempotent: true };
        if world.store.records.iter().any(has_key) && !(0..MAX_WIDTH).any(is_calling) {
            actions.push(Action::KeysExpire);
        }
        match world.worker {
            Some(worker) => {
                self.work(world, worker, actions);
                actions.push(Action::Die);
            }
            None => {
                // A worker that is fenced off does no more than one that has died.
                actions.extend(self.granted(world).into_iter().map(Action::Send));
                actions.extend(world.store.lease.is_live.then_some(Action::LeaseRunsOut));
                if self.bounds.deploys && !world.store.lease.is_live {
                    deploys(world, actions);
                }
                if self.bounds.renames && !world.store.lease.is_live {
                    actions.push(Action::RenameCall);
                }
            }
        }
    }

    fn next_state(&self, before: &World, action: Action) -> Option<World> {
        let mut world = before.clone();
        world.ghost.harm = None;
        match action {
            Action::Send(call) => self.commit(&mut world, call),
            Action::Task(lane, step) => self.step_task(&mut world, lane, step),
            Action::Checkpoint(plans) => self.checkpoint(&mut world, plans),
            Action::Release => self.release(&mut world),
            Action::Die => world.worker = None,
            Action::LeaseRunsOut => world.store.lease.is_live = false,
            Action::Restyle(style) => world.style = style,
            Action::Regraph(graph) => world.graph = graph,
            Action::RenameCall => world.renamed_call ^= true,
            Action::KeysExpire => self.expire_keys(&mut world),
        }
        for record in &mut world.store.records {
            record.inherited = record.is_open() && (record.inherited || world.worker.is_none());
        }
        for record in world
            .store
            .records
            .iter()
            .filter(|it| it.renamed != world.renamed_call)
        {
            let is_out_of_reach =
                world.label == Label::Identity || world.store.task_is_gone(record);
            if record.has_result() && record.still_wanted && is_out_of_reach {
                world.ghost.excuse(record.lane, Limit::Renamed);
            }
        }
        forget_the_past(&mut world);
        Some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties::all(self.bounds)
    }
}

impl Payments {
    fn expire_keys(&self, world: &mut World) {
        let ttl_ms = 1;
        for record in &mut world.store.records {
            if let Receipt::Intent { idempotent } = &mut record.receipt {
                *idempotent &= trusts_key(Some(ttl_ms), ttl_ms, &self.safeguards);
            }
        }
        for payment in &mut world.ghost.wanted {
            payment.known_key = None;
        }
    }

    fn work(&self, world: &World, worker: Worker, actions: &mut Vec<Action>) {
        let Worker::Running(attempts) = worker else {
            return actions.extend(self.plans().skip(1).map(Action::Checkpoint));
        };
        let offered = actions.len();
        for (lane, attempt) in attempts.iter().enumerate() {
            let steps = moves(attempt.at, world.style).iter();
            actions.extend(steps.map(|&step| Action::Task(lane, step)));
            let has_details = attempt.at == At::Ready && world.label != Label::Nothing;
            let begun = world.store.record(lane, self.key(world, attempt.number));
            if has_details && begun.is_some_and(Record::has_result) {
                actions.push(Action::Task(lane, Move::BeginChanged));
            }
        }
        if actions.len() > offered {
            return;
        }
        let store = &world.store;
        let finds_no_task = store.unfinished().next().is_none() || world.graph == Graph::Renamed;
        let has_failed = attempts.iter().any(|attempt| attempt.at == At::Stopped);
        if finds_no_task && !has_failed && store.tasks().next().is_some() {
            actions.extend(self.plans().map(Action::Checkpoint));
        } else {
            actions.push(Action::Release);
        }
    }

    /// Every next step that a workflow may choose. The first ends the run.
    fn plans(&self) -> impl Iterator<Item = [Plan; MAX_WIDTH]> {
        const PLANS: [Plan; 3] = [Plan::Nothing, Plan::Pay, Plan::AskAndPay];
        let second = if self.bounds.width > 1 { 3 } else { 1 };
        let with = |&second| PLANS.map(|first| [first, second]);
        PLANS[..second].iter().flat_map(with)
    }
}

fn deploys(world: &World, actions: &mut Vec<Action>) {
    // Code without `once` reads no receipt, so taking it out under a begun payment is not covered.
    let is_begun = !world.store.records.is_empty() || world.ghost.wanted.iter().any(|it| it.made);
    let styles = STYLES.into_iter().filter(|&style| style != world.style);
    let styles = styles.filter(|&style| style != Style::Plain || !is_begun);
    actions.extend(styles.map(Action::Restyle));
    if world.store.tasks().next().is_some() {
        let graphs = [Graph::Same, Graph::Rewired, Graph::Renamed].into_iter();
        actions.extend(graphs.filter(|&it| it != world.graph).map(Action::Regraph));
    }
}

/// Drops the receipts that nothing reads again and orders the rest, which keeps the graph finite.
fn forget_the_past(world: &mut World) {
    let label = world.label;
    let matters = |record: &Record| match record.receipt {
        Receipt::Intent { .. } => true,
        Receipt::Unseen if record.still_wanted || label == Label::Nothing => true,
        _ if record.still_wanted && label == Label::Identity => true,
        _ => record.key.is_some(),
    };
    let records = &mut world.store.records;
    records.retain(matters);
    records.sort_by_key(|it| {
        (
            it.lane,
            it.key,
            it.renamed,
            it.still_wanted,
            it.happened,
            it.is_open(),
            it.holds_its_task(),
        )
    });
    records.dedup_by(|one, other| one == other && one.receipt == Receipt::Unseen);
}
