//! The decisions that the model check leaves out: breakpoints, edits, adoption and bare answers.

use resumegate::*;

const ALL: &Safeguards = &Safeguards::ALL;
const CONTINUE: Request = Request::Continue { superseded: false };
const BARE: Request = Request::Bare {
    value: 0,
    superseded: false,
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
        waits_on: vec![Question { ticket, breakpoint }],
        ..Task::default()
    }
}

fn decide(view: &View, request: Request) -> Result<Grant, Refusal> {
    let policy = Policy {
        lease_ms: 10,
        allow_bare: false,
    };
    match admit(view, &request, &policy, ALL) {
        Decision::Grant(grant) => Ok(grant),
        Decision::Refuse(refusal) => Err(refusal),
        other => panic!("{other:?}"),
    }
}

#[test]
fn only_continuing_a_parked_run_passes_a_breakpoint() {
    let parked = view(Phase::Broken, vec![waiting(7, true)]);
    assert_eq!(decide(&parked, CONTINUE).unwrap().deliver, [7]);
    assert_eq!(decide(&parked, Request::Recover), Err(Refusal::NothingToDo));
    assert_eq!(decide(&parked, BARE), Err(Refusal::TicketRequired));

    let crashed = Task {
        replay_safe: true,
        ..Task::default()
    };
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
    let mut task = Task {
        replay_safe: true,
        ..Task::default()
    };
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
            effect(Some(Receipt::Intent { idempotent: first }), second, ALL),
            expected
        );
    }
}
