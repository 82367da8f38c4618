//! What the database holds for the thread, and what the Python layer tells the core of it.

use resumegate::{Accepted, Others, Question, Receipt, Task, View};

use super::world::{At, Error, Graph, Label, Lane, Style, Worker, World, MAX_WIDTH};
use super::Payments;
use crate::lease::{Lease, NEWEST, NOW_MS};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Store {
    pub lease: Lease,
    /// A task that has ended was given its answer in the current stretch of work.
    pub approved: bool,
    /// The tasks of the newest checkpoint, if there is one.
    pub step: Option<[Option<StoredTask>; MAX_WIDTH]>,
    pub records: Vec<Record>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct StoredTask {
    pub approval: Approval,
    /// Code that is not replay-safe let it in.
    pub ran_unsafe: bool,
    /// What ended its latest attempt.
    pub error: Option<Error>,
    /// Whether its output says that the payment is made.
    pub output: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Approval {
    #[default]
    NotNeeded,
    Unasked,
    Open,
    Given,
}

/// Names a call among those of one task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub number: u8,
    pub under_other_id: bool,
    pub renamed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Record {
    pub lane: Lane,
    /// `None` once a later checkpoint is stored: no call has that key again, but by identity.
    pub key: Option<Key>,
    pub renamed: bool,
    pub receipt: Receipt,
    /// It is open, and an earlier holder began it.
    pub inherited: bool,
    /// Its result has been replaced by a digest.
    pub pruned: bool,
    /// It is for the payment that its lane wants now. The gate knows that only through details.
    pub still_wanted: bool,
    /// Ghost state, which an operator can find out: the call had its effect.
    pub happened: bool,
}

impl Record {
    pub fn is_open(&self) -> bool {
        matches!(self.receipt, Receipt::Intent { .. })
    }

    pub fn was_begun(&self) -> bool {
        self.receipt != Receipt::Twin
    }

    pub fn has_result(&self) -> bool {
        matches!(self.receipt, Receipt::Done | Receipt::Unseen)
    }

    /// Whether its task may not make the call again by itself.
    pub fn holds_its_task(&self) -> bool {
        matches!(
            self.receipt,
            Receipt::Intent { idempotent: false } | Receipt::Twin
        )
    }
}

impl Store {
    pub fn tasks(&self) -> impl Iterator<Item = (Lane, StoredTask)> {
        let lanes = self.step.into_iter().flatten().enumerate();
        lanes.filter_map(|(lane, task)| Some((lane, task?)))
    }

    /// In the order of [`View::tasks`].
    pub fn unfinished(&self) -> impl Iterator<Item = (Lane, StoredTask)> {
        self.tasks().filter(|(_, task)| task.output.is_none())
    }

    pub fn task(&mut self, lane: Lane) -> &mut StoredTask {
        let task = self.step.as_mut().and_then(|tasks| tasks[lane].as_mut());
        task.expect("the lane has a task")
    }

    pub fn finish(&mut self, lane: Lane, paid: bool) {
        self.approved |= self.task(lane).approval == Approval::Given;
        let task = self.task(lane);
        (task.output, task.approval) = (Some(paid), Approval::NotNeeded);
    }

    pub fn task_is_gone(&self, record: &Record) -> bool {
        record.key.is_none() || self.unfinished().all(|(lane, _)| lane != record.lane)
    }

    pub fn record(&self, lane: Lane, key: Key) -> Option<&Record> {
        let mut records = self.records.iter();
        records.find(|record| (record.lane, record.key) == (lane, Some(key)))
    }
}

impl Payments {
    pub(super) fn key(&self, world: &World, number: u8) -> Key {
        let by_place = world.label != Label::Identity;
        Key {
            number: if by_place { number } else { 0 },
            under_other_id: by_place
                && world.graph == Graph::Rewired
                && !self.layer.keys_survive_deploys,
            renamed: world.renamed_call,
        }
    }

    /// Whether the gate counts `record` as one of the task in `lane`.
    pub(super) fn belongs(&self, world: &World, record: &Record, lane: Lane) -> bool {
        let has_its_id = |key: Key| key.under_other_id == self.key(world, 0).under_other_id;
        record.lane == lane && record.key.is_some_and(has_its_id)
    }

    pub(super) fn others(&self, world: &World, lane: Lane, key: Key) -> Others {
        let is_under_way = |record: &Record| match (world.worker, record.key) {
            (Some(Worker::Running(attempts)), Some(key)) => {
                let attempt = attempts[record.lane];
                matches!(attempt.at, At::Calling { .. }) && key == self.key(world, attempt.number)
            }
            _ => false,
        };
        let mut others = Others::default();
        for record in &world.store.records {
            if (record.lane, record.key) == (lane, Some(key)) {
                continue;
            }
            let is_gone =
                world.store.task_is_gone(record) || !self.belongs(world, record, record.lane);
            let is_passed = record.lane == lane && record.renamed != key.renamed && !is_gone;
            others.unseen |= is_passed
                && record.has_result()
                && world.label != Label::Identity
                && self.layer.hold_renamed_call;
            match record.receipt {
                Receipt::Intent { idempotent } => {
                    let is_left = !is_under_way(record) && (is_gone || !idempotent);
                    others.open |= is_left && record.renamed == key.renamed;
                    others.inherited |= record.inherited && (is_left || is_passed);
                }
                Receipt::Unseen => others.unseen |= is_gone && may_be_twins(world, record, lane),
                _ => {}
            }
        }
        others
    }

    pub(super) fn view(&self, world: &World) -> View {
        let store = &world.store;
        let is_renamed = world.graph == Graph::Renamed && store.tasks().next().is_some();
        let describe = |(lane, task)| self.describe(world, lane, task);
        let mut tasks: Vec<Task> = store.unfinished().map(describe).collect();
        if tasks.is_empty() && store.tasks().next().is_some() {
            tasks.push(Task {
                replay_safe: true,
                was_replay_safe: true,
                ..Task::default()
            });
        }
        if is_renamed && !self.layer.stored_tasks {
            tasks.clear();
        }
        let answered = store.tasks().filter(|(_, t)| t.approval == Approval::Given);
        let earlier = store.approved.then_some(MAX_WIDTH);
        let log = answered
            .map(|(lane, _)| lane)
            .chain(earlier)
            .map(|lane| Accepted {
                ticket: ticket(lane),
                value: 1,
                token: NEWEST.into(),
            });
        let is_blocked = |(lane, task): (Lane, StoredTask)| {
            task.error == Some(Error::Blocked) && {
                let others = self.others(world, lane, self.key(world, 0));
                others.open || others.inherited
            }
        };
        View {
            now_ms: NOW_MS,
            thread: store.lease.thread(),
            head: store.step.map(|_| NEWEST.into()),
            tasks,
            log: log.collect(),
            open_calls: store.records.iter().filter(|it| it.is_open()).count() as u32,
            step_has_calls: store
                .records
                .iter()
                .any(|it| it.key.is_some() && it.was_begun()),
            blocked: store.unfinished().any(is_blocked),
            other_code: is_renamed && self.layer.stored_tasks,
        }
    }

    fn describe(&self, world: &World, lane: Lane, task: StoredTask) -> Task {
        let records = world.store.records.iter();
        let own = records.filter(|record| self.belongs(world, record, lane));
        let has_receipts = own.clone().any(Record::was_begun);
        let question = Question {
            ticket: ticket(lane),
            breakpoint: false,
            due_ms: None,
        };
        let has_asked = matches!(task.approval, Approval::Open | Approval::Given);
        Task {
            waits_on: Vec::from_iter(has_asked.then_some(question)),
            opaque: false,
            replay_safe: world.style != Style::Plain,
            was_replay_safe: !task.ran_unsafe,
            open_intents: own.filter(|record| record.holds_its_task()).count() as u32,
            has_receipts,
            // A task asks before it calls, so each of its receipts is later than its answer.
            acted: has_receipts || (task.ran_unsafe && task.error != Some(Error::Ordinary)),
        }
    }
}

/// Whether nothing tells the call of `record` from the one that `lane` wants to make.
pub fn may_be_twins(world: &World, record: &Record, lane: Lane) -> bool {
    match world.label {
        _ if record.renamed != world.renamed_call => false,
        Label::Nothing => true,
        Label::Details => record.lane == lane && record.still_wanted,
        Label::Identity => false,
    }
}

pub fn ticket(lane: Lane) -> u128 {
    lane as u128
}
