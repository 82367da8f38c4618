//! Which steps are possible in a state, and where each leads.

use resumegate::Receipt;
use stateright::{Model, Property};

use super::admission::requests;
use super::world::{Action, Call, Exit, Reply, World, IDS};
use super::{properties, Approvals};

impl Model for Approvals {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let start = |(idempotent, by_identity)| World {
            idempotent,
            by_identity,
            ..World::default()
        };
        let styles = [(false, false), (true, false), (false, true), (true, true)];
        let wanted = styles
            .into_iter()
            .filter(|it| (self.bounds.idempotent || !it.0) && (self.bounds.identities || !it.1));
        wanted.map(start).collect()
    }

    /// Some of these turn out to store nothing, and then lead to no state.
    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        let store = &world.store;
        for request in requests(world) {
            actions.push(Action::Send(request));
            actions.extend(world.asking.map(|_| Action::SendAcrossQuestion(request)));
        }
        let calls = IDS.into_iter().flat_map(|id| [(id, false), (id, true)]);
        for (id, large) in calls.filter(|it| self.bounds.other_details || !it.1) {
            let call = Call {
                renamed: world.renamed,
                large,
            };
            // Ids, names and amounts are interchangeable, so the first question has the first of each.
            let is_first = world.ghost.shown[0].is_none();
            if !is_first || (id, call) == Default::default() {
                actions.push(Action::Ask(id, call));
                let is_free = self.bounds.slow_asker && world.asking.is_none();
                actions.extend(is_free.then_some(Action::BeginAsking(id, call)));
            }
            actions.extend((!store.lease.is_live).then_some(Action::BeginOutside(id, call)));
            if world.block.is_some() && world.flight.is_none() {
                actions.push(Action::Begin(id, call));
            }
        }
        actions.extend(world.asking.map(|_| Action::StoreQuestion));
        actions.extend(world.late.map(|_| Action::LandLate));
        actions.extend_from_slice(match world.flight {
            None => &[],
            Some(flight) if flight.landed => {
                &[Action::Reply(Reply::Result), Action::Reply(Reply::Lost)]
            }
            Some(_) => &[
                Action::Land,
                Action::Reply(Reply::Lost),
                Action::Reply(Reply::Declined),
            ],
        });
        if world.block.is_some() {
            actions.extend([Exit::Returns, Exit::Raises, Exit::CutShort].map(Action::End));
            actions.push(Action::Die);
        } else if self.bounds.renames {
            actions.push(Action::Rename);
        }
        actions.extend(store.lease.is_live.then_some(Action::LeaseRunsOut));
        let may_fall_due = store
            .waiting()
            .filter(|(_, it)| self.bounds.expiry && !it.overdue);
        actions.extend(may_fall_due.map(|(ticket, _)| Action::FallDue(ticket)));
        let has_key = store
            .records
            .any(|it| it.is(Receipt::Intent { idempotent: true }));
        actions.extend((has_key && world.flight.is_none()).then_some(Action::KeysExpire));
    }

    fn next_state(&self, before: &World, action: Action) -> Option<World> {
        let mut world = *before;
        world.ghost.harm = None;
        self.apply(&mut world, action)?;
        forget_the_past(&mut world);
        (world != *before).then_some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties::all(self.bounds)
    }
}

impl Approvals {
    fn apply(&self, world: &mut World, action: Action) -> Option<()> {
        let (idempotent, by_identity) = (world.idempotent, world.by_identity);
        match action {
            Action::Ask(id, call) => self.store_question(world, self.ask(world, id, call)?),
            Action::BeginAsking(id, call) => world.asking = Some(self.ask(world, id, call)?),
            Action::StoreQuestion => {
                let asking = world.asking.take()?;
                self.store_question(world, asking);
            }
            Action::Send(request) => {
                let decided = self.decide(&world.store, request)?;
                self.commit(world, request, decided)?;
            }
            Action::SendAcrossQuestion(request) => {
                let decided = self.decide(&world.store, request)?;
                let records = world.store.records;
                self.apply(world, Action::StoreQuestion)?;
                let is_outdated = world.store.records != records && self.layer.twin_bumps_revision;
                (!is_outdated).then_some(())?;
                self.commit(world, request, decided)?;
            }
            Action::Begin(id, call) => {
                world.block = Some(self.begin(world, world.block?, id, call))
            }
            Action::BeginOutside(id, call) => self.begin_outside(world, id, call)?,
            Action::Land => {
                let flight = world.flight.as_mut()?;
                flight.landed = true;
                world.ghost.lands(*flight, idempotent, by_identity);
            }
            Action::LandLate => world
                .ghost
                .lands(world.late.take()?, idempotent, by_identity),
            Action::Reply(reply) => self.reply(world, reply),
            Action::End(exit) => self.end(world, exit),
            Action::Die => world.lose_holder(),
            Action::LeaseRunsOut => world.store.lease.is_live = false,
            Action::FallDue(ticket) => world.store.questions[ticket].as_mut()?.overdue = true,
            Action::KeysExpire => self.expire_keys(world),
            Action::Rename => world.renamed ^= true,
        }
        Some(())
    }
}

/// Blanks what nothing reads again, so that states which differ only in that count once.
fn forget_the_past(world: &mut World) {
    let World { store, ghost, .. } = world;
    let (log, unfinished) = (store.log, store.unfinished);
    let is_final = |ticket| log[ticket].is_some() && !unfinished.has(ticket);
    let has_holder = world.block.is_some() || world.flight.is_some();
    for record in store.records.values_mut() {
        record.place.take_if(|&mut ticket| is_final(ticket));
        record.is_own &= has_holder || store.lease.is_live;
    }
    for (ticket, _) in log.rows().filter(|&(ticket, _)| is_final(ticket)) {
        ghost.was_ever_yes.set(ticket, false);
    }
}
