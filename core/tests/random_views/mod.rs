//! Properties of the core's decisions, on seeded random views.

use super::*;

const NOW_MS: Millis = 100;
const TICKETS: std::ops::Range<Ticket> = 0..4;

/// A linear congruential generator, of which only the high bits are used.
struct Dice(u64);

impl Dice {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1);
        options[(self.0 >> 33) as usize % options.len()]
    }

    fn one_in(&mut self, times: usize) -> bool {
        self.pick(&Vec::from_iter(0..times)) == 0
    }

    fn task(&mut self) -> Task {
        Task {
            waits_on: Vec::new(),
            opaque: self.one_in(4),
            replay_safe: !self.one_in(4),
            was_replay_safe: !self.one_in(4),
            open_intents: self.pick(&[0, 0, 0, 1, 2]),
            has_receipts: self.one_in(2),
            acted: self.one_in(2),
        }
    }

    fn view(&mut self) -> View {
        use Phase::*;
        let near_now = [NOW_MS - 1, NOW_MS, NOW_MS + 1];
        let mut view = view(self.pick(&[Ungated, Running, Settled, Broken]), Vec::new());
        view.now_ms = NOW_MS;
        view.thread.expires_ms = self.pick(&near_now);
        view.thread.answered = self.one_in(2);
        view.head = view.head.filter(|_| !self.one_in(16));
        view.thread.cancelled_at = view.head.filter(|_| self.one_in(8));
        view.step_has_calls = self.one_in(2);
        view.blocked = self.one_in(8);
        let tasks = view.head.map_or(0, |_| self.pick(&[0, 1, 1, 2, 3]));
        view.tasks = (0..tasks).map(|_| self.task()).collect();
        for ticket in TICKETS {
            let question = Question {
                ticket,
                breakpoint: false,
                due_ms: Some(self.pick(&near_now)).filter(|_| self.one_in(2)),
            };
            // Tasks can share a ticket, as those behind a breakpoint do.
            for asker in view.tasks.iter_mut().filter(|_| self.one_in(3)) {
                asker.waits_on.push(question);
            }
            if self.one_in(3) {
                view.log.push(Accepted {
                    ticket,
                    value: 1,
                    token: 1,
                });
            }
        }
        view
    }
}

/// `check` says whether a view was a case of its property, and enough of them must be.
fn for_random_views(check: impl Fn(&View) -> bool) {
    let mut dice = Dice(12);
    let cases = (0..10_000).filter(|_| check(&dice.view())).count();
    assert!(
        cases >= 100,
        "only {cases} views were cases of the property"
    );
}

fn is_late(question: &Question) -> bool {
    matches!(question.due_ms, Some(..=NOW_MS))
}

/// The view once a grant that runs nothing is stored. It must fence, and leave no lease behind.
fn after_note(view: &View, grant: &Grant) -> View {
    assert!(!grant.run && grant.accept.is_empty(), "{view:?}");
    assert!(!fence(&grant.thread, view.thread.token, ALL), "{view:?}");
    assert!(!unchanged(&view.thread, &grant.thread, ALL), "{view:?}");
    assert!(!grant.thread.is_leased(NOW_MS, ALL), "{view:?}");
    View {
        thread: grant.thread,
        ..view.clone()
    }
}

#[test]
fn expiry_closes_the_overdue_questions_and_no_others() {
    for_random_views(|view| {
        let open = view.open_questions().into_iter();
        let late = Vec::from_iter(open.filter(is_late).map(|question| question.ticket));
        let may_run = matches!(state(view, ALL), State::Parked | State::Interrupted);
        let outcome = decide(view, Request::Expire);
        assert_eq!(outcome.is_ok(), may_run && !late.is_empty(), "{view:?}");
        let Ok(grant) = outcome else { return false };
        let closed = Vec::from_iter(grant.accept.iter().map(|answer| answer.ticket));
        assert_eq!(closed, late, "{view:?}");
        assert!(late.iter().all(|it| grant.deliver.contains(it)), "{view:?}");
        assert!(grant.run && grant.thread.answered, "{view:?}");
        true
    });
}

#[test]
fn an_open_question_takes_an_answer_until_it_is_due() {
    for_random_views(|view| {
        if !matches!(state(view, ALL), State::Parked | State::Interrupted) {
            return false;
        }
        let open = view.open_questions();
        for question in &open {
            let expected = is_late(question).then_some(Refusal::Expired(question.ticket));
            let refusal = decide(view, answer(question.ticket)).err();
            assert_eq!(refusal, expected, "{view:?}");
        }
        if open.iter().any(is_late) {
            let all = open.iter().map(|it| Answer {
                ticket: it.ticket,
                value: 1,
            });
            assert!(
                decide(view, Request::Answer(all.collect())).is_err(),
                "{view:?}"
            );
            assert!(decide(view, BARE).is_err(), "{view:?}");
        }
        open.iter().any(is_late)
    });
}

#[test]
fn only_an_unused_answer_is_withdrawn_and_other_tasks_stay_in_doubt() {
    for ticket in TICKETS {
        let asks = |task: &Task| task.waits_on.iter().any(|it| it.ticket == ticket);
        for_random_views(|view| {
            let askers = || view.tasks.iter().filter(|task| asks(task));
            let is_unused = askers().count() > 0 && askers().all(|task| !task.acted);
            let has_stopped = matches!(state(view, ALL), State::InDoubt | State::Interrupted);
            let expected = has_stopped && is_unused && view.accepted(ticket).is_some();
            let outcome = decide(view, Request::Withdraw(ticket));
            assert_eq!(outcome.is_ok(), expected, "{view:?}");
            let Ok(grant) = outcome else { return false };
            let mut after = after_note(view, &grant);
            after.log.retain(|row| row.ticket != ticket);
            let mut others = view.doubts(ALL);
            others.retain(|&at| !asks(&view.tasks[at]));
            assert!(
                others.iter().all(|at| after.doubts(ALL).contains(at)),
                "{view:?}"
            );
            if view.tasks.len() == 1 && view.log.len() == 1 && !view.blocked {
                assert_eq!(state(&after, ALL), State::Parked, "{view:?}");
            }
            true
        });
    }
}

#[test]
fn a_resend_is_a_logged_answer_again_and_never_a_new_one() {
    for value in [0, 1] {
        let sent = Answer { ticket: 0, value };
        for_random_views(|view| {
            let expected = match view.accepted(sent.ticket) {
                Some(_) => decide(view, Request::Answer(vec![sent])),
                None => Err(Refusal::NothingToDo),
            };
            let outcome = decide(view, Request::Resend(sent));
            assert_eq!(outcome, expected, "{view:?}");
            assert!(outcome.iter().all(|it| it.accept.is_empty()), "{view:?}");
            outcome.is_ok() == (value == 1)
        });
    }
}

#[test]
fn an_answer_needs_its_question() {
    for_random_views(|view| {
        let is_asked = view.questions().iter().any(|it| it.ticket == 0);
        if is_asked || view.accepted(0).is_some() || state(view, ALL) == State::Running {
            return false;
        }
        assert_eq!(
            decide(view, answer(0)),
            Err(Refusal::UnknownTicket(0)),
            "{view:?}"
        );
        true
    });
}

#[test]
fn settling_waits_only_for_a_live_lease_and_leaves_the_run_as_it_was() {
    for_random_views(|view| {
        let outcome = decide(view, Request::Settle);
        if state(view, ALL) == State::Running {
            assert_eq!(outcome, Err(Refusal::Busy), "{view:?}");
            return false;
        }
        let after = after_note(view, &outcome.unwrap());
        // A thread that never ran behind the gate has no call to settle.
        if view.thread.phase != Phase::Ungated {
            assert_eq!(state(&after, ALL), state(view, ALL), "{view:?}");
            assert_eq!(after.doubts(ALL), view.doubts(ALL), "{view:?}");
        }
        true
    });
}

#[test]
fn other_code_continues_nothing_and_changes_no_other_decision() {
    use Request::*;
    let resolve = |effect| Resolve { task: 0, effect };
    let continuing = [
        answer(0),
        Resend(resumegate::Answer {
            ticket: 0,
            value: 1,
        }),
        BARE,
        CONTINUE,
        Recover,
        Update,
        Retry,
        resolve(false),
        resolve(true),
        Expire,
    ];
    let others = [Start, Fork(9), Settle, Withdraw(0), Cancel];
    for request in continuing.iter().chain(&others) {
        for_random_views(|view| {
            let usual = admit(view, request, &POLICY, ALL);
            let is_granted = matches!(usual, Decision::Grant(_));
            let expected = match is_granted && continuing.contains(request) {
                true => Decision::Refuse(Refusal::OtherCode),
                false => usual,
            };
            let view = View {
                other_code: true,
                ..view.clone()
            };
            assert_eq!(
                admit(&view, request, &POLICY, ALL),
                expected,
                "{request:?} {view:?}"
            );
            is_granted
        });
    }
}
