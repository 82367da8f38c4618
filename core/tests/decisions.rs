//! The decisions that the model checks leave out or see only in part: by example.

mod random_views;

use resumegate::*;

const ALL: &Safeguards = &Safeguards::ALL;
const POLICY: Policy = Policy {
    lease_ms: 10,
    allow_bare: false,
};
const CONTINUE: Request = Request::Continue { superseded: false };
const BARE: Request = Request::Bare {
    value: 0,
    superseded: false,
    mapping: false,
};

fn view(phase: Phase, tasks: Vec<Task>) -> View {
    let thread = Thread {
        token: 1,
        since: 1,
        phase,
        ..Thread::default()
    };
    View {
        thread,
        head: Some(1),
        tasks,
        ..View::default()
    }
}

fn waiting(ticket: Ticket, breakpoint: bool) -> Task {
    Task {
        waits_on: vec![Question {
            ticket,
            breakpoint,
            due_ms: None,
        }],
        ..Task::default()
    }
}

fn decide(view: &View, request: Request) -> Result<Grant, Refusal> {
    match admit(view, &request, &POLICY, ALL) {
        Decision::Grant(grant) => Ok(grant),
        Decision::Refuse(refusal) => Err(refusal),
        other => panic!("{other:?}"),
    }
}

fn answer(ticket: Ticket) -> Request {
    Request::Answer(vec![Answer { ticket, value: 1 }])
}

fn call(idempotent: bool) -> Call {
    Call {
        idempotent,
        same_details: true,
    }
}

fn safe(task: Task) -> Task {
    Task {
        replay_safe: true,
        was_replay_safe: true,
        ..task
    }
}

fn is_granted_with_allow_bare(view: &View, request: Request) -> bool {
    let policy = Policy {
        allow_bare: true,
        ..POLICY
    };
    matches!(admit(view, &request, &policy, ALL), Decision::Grant(_))
}

#[test]
fn only_continuing_a_parked_run_passes_a_breakpoint() {
    let parked = view(Phase::Broken, vec![waiting(7, true)]);
    assert_eq!(decide(&parked, CONTINUE).unwrap().deliver, [7]);
    assert_eq!(decide(&parked, Request::Recover), Err(Refusal::NothingToDo));
    assert_eq!(decide(&parked, BARE), Err(Refusal::TicketRequired));

    let crashed = safe(Task::default());
    let interrupted = view(Phase::Broken, vec![waiting(7, true), crashed]);
    assert!(decide(&interrupted, CONTINUE).unwrap().deliver.is_empty());
}

#[test]
fn a_task_without_a_question_is_in_doubt_unless_the_gate_saw_the_run_settle() {
    let state_after = |phase| state(&view(phase, vec![Task::default()]), ALL);
    assert_eq!(state_after(Phase::Settled), State::Interrupted);
    for phase in [Phase::Ungated, Phase::Running, Phase::Broken] {
        assert_eq!(state_after(phase), State::InDoubt);
    }
}

#[test]
fn an_opaque_task_may_have_worked_beside_its_open_question() {
    let task = Task {
        opaque: true,
        ..waiting(7, false)
    };
    assert_eq!(
        state(&view(Phase::Settled, vec![task.clone()]), ALL),
        State::Parked
    );
    assert_eq!(state(&view(Phase::Broken, vec![task]), ALL), State::InDoubt);
}

#[test]
fn an_edit_may_not_orphan_receipts() {
    let mut task = safe(Task::default());
    assert!(decide(&view(Phase::Broken, vec![task.clone()]), Request::Update).is_ok());
    task.has_receipts = true;
    assert_eq!(
        decide(&view(Phase::Broken, vec![task]), Request::Update),
        Err(Refusal::Unfinished)
    );
}

#[test]
fn a_bare_answer_needs_a_single_question_on_an_unanswered_thread() {
    let mut parked = view(Phase::Settled, vec![waiting(7, false)]);
    assert_eq!(decide(&parked, BARE).unwrap().deliver, [7]);
    parked.thread.answered = true;
    assert_eq!(decide(&parked, BARE), Err(Refusal::TicketRequired));
    let two = view(Phase::Settled, vec![waiting(7, false), waiting(8, false)]);
    assert_eq!(decide(&two, BARE), Err(Refusal::TicketRequired));
}

#[test]
fn a_second_call_needs_both_calls_to_be_idempotent() {
    for (first, second) in [(false, false), (false, true), (true, false), (true, true)] {
        let expected = if first && second {
            Effect::Call
        } else {
            Effect::Hold
        };
        assert_eq!(
            effect(
                Some(Receipt::Intent { idempotent: first }),
                call(second),
                Others::default(),
                ALL
            ),
            expected
        );
    }
}

#[test]
fn a_bare_map_needs_allow_bare() {
    let map = Request::Bare {
        value: 0,
        superseded: false,
        mapping: true,
    };
    let parked = view(Phase::Settled, vec![waiting(7, false)]);
    assert_eq!(decide(&parked, map.clone()), Err(Refusal::TicketRequired));
    assert!(is_granted_with_allow_bare(&parked, map));
}

#[test]
fn continuing_passes_only_the_first_breakpoint_of_a_thread() {
    let mut parked = view(Phase::Settled, vec![waiting(7, true)]);
    assert!(decide(&parked, CONTINUE).unwrap().thread.answered);
    parked.thread.answered = true;
    assert_eq!(decide(&parked, CONTINUE), Err(Refusal::TicketRequired));
    assert_eq!(decide(&parked, answer(7)).unwrap().deliver, [7]);
    assert!(is_granted_with_allow_bare(&parked, CONTINUE));

    let asking = view(Phase::Settled, vec![waiting(7, false)]);
    assert!(!decide(&asking, CONTINUE).unwrap().thread.answered);
}

#[test]
fn new_input_waits_for_an_answer_of_the_current_stretch() {
    let mut stopped = view(Phase::Broken, vec![safe(Task::default())]);
    stopped.log = vec![Accepted {
        ticket: 7,
        value: 1,
        token: 1,
    }];
    assert_eq!(decide(&stopped, Request::Start), Err(Refusal::Unfinished));

    let mut cancelled = stopped.clone();
    cancelled.thread.cancelled_at = cancelled.head;
    assert!(decide(&cancelled, Request::Start).is_ok());
    (stopped.thread.token, stopped.thread.since) = (2, 2);
    assert!(decide(&stopped, Request::Start).is_ok());
}

#[test]
fn a_stored_call_does_not_stand_for_one_with_other_details() {
    let changed = Call {
        same_details: false,
        ..call(true)
    };
    let decide = |stored| effect(stored, changed, Others::default(), ALL);
    let open = |idempotent| Receipt::Intent { idempotent };
    for stored in [Receipt::Done, Receipt::Unseen, open(true), open(false)] {
        assert_eq!(decide(Some(stored)), Effect::Differs);
    }
    assert_eq!(decide(Some(Receipt::Twin)), Effect::Hold);
    assert_eq!(decide(None), Effect::Call);
}

#[test]
fn an_inherited_doubt_blocks_new_calls_and_no_others() {
    let others = Others {
        inherited: true,
        unseen: true,
        ..Others::default()
    };
    let decide = |stored| effect(stored, call(true), others, ALL);
    assert_eq!(decide(None), Effect::Block);
    assert_eq!(decide(Some(Receipt::Done)), Effect::Replay);
    assert_eq!(
        decide(Some(Receipt::Intent { idempotent: true })),
        Effect::Call
    );
}

#[test]
fn a_key_is_trusted_only_while_it_is_known_to_be_young() {
    let ages = [Some(0), Some(9), Some(10), None];
    assert_eq!(
        ages.map(|age_ms| trusts_key(age_ms, 10, ALL)),
        [true, true, false, false]
    );
    assert!(!trusts_key(Some(0), 0, ALL));
}

#[test]
fn a_call_takes_the_first_permit_that_fits_or_learns_which_came_closest() {
    let fits = Permit {
        yes: true,
        live: true,
        same_details: true,
        spent: false,
    };
    let spent = Permit {
        spent: true,
        ..fits
    };
    let no = Permit {
        yes: false,
        ..spent
    };
    let ended = Permit { live: false, ..no };
    let other = Permit {
        same_details: false,
        ..ended
    };
    let mut permits = Vec::new();
    assert_eq!(consent(&permits, ALL), Err(Denial::NotAsked));
    for (permit, denial) in [
        (other, Denial::OtherDetails),
        (ended, Denial::OutsideBlock),
        (no, Denial::NoYes),
        (spent, Denial::Spent),
    ] {
        permits.insert(permits.len() / 2, permit);
        assert_eq!(consent(&permits, ALL), Err(denial));
    }
    // No permit makes up for what another lacks.
    permits.extend([
        Permit { yes: false, ..fits },
        Permit {
            live: false,
            ..fits
        },
        Permit {
            same_details: false,
            ..fits
        },
        fits,
        fits,
    ]);
    assert_eq!(consent(&permits, ALL), Ok(7));
}

#[test]
fn a_block_finishes_its_answer_keeps_it_or_gives_it_back() {
    use AnswerState::*;
    for bits in 0..16 {
        let [failed, sender_is_told, acted, permit_unused] = [1, 2, 4, 8].map(|bit| bits & bit > 0);
        let expected = match (failed, sender_is_told, acted, permit_unused) {
            (false, _, _, false) => Finished,
            (true, true, false, _) => GivenBack,
            _ => Unfinished,
        };
        let block = Block {
            failed,
            sender_is_told,
            acted,
            permit_unused,
        };
        assert_eq!(after_block(block, ALL), expected, "{block:?}");
    }
}

#[test]
fn a_call_stays_open_unless_its_only_attempt_had_no_effect() {
    let open = Some(Receipt::Intent { idempotent: true });
    assert!(!stays_open(None, true, ALL));
    for (before, no_effect) in [(None, false), (open, false), (open, true)] {
        assert!(stays_open(before, no_effect, ALL));
    }
}
