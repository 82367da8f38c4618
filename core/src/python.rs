//! The bindings. Records cross as plain tuples, in the order of their fields; `_core.pyi` names them.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use crate::*;

const ALL: &Safeguards = &Safeguards::ALL;

type ThreadRow = (
    u64,
    Token,
    String,
    Millis,
    Token,
    bool,
    Option<CheckpointId>,
);
type QuestionRow = (Ticket, bool, Option<Millis>);
type TaskRow = (Vec<QuestionRow>, bool, bool, bool, u32, bool, bool);
type ViewRow = (
    Millis,
    ThreadRow,
    Option<CheckpointId>,
    Vec<TaskRow>,
    Vec<(Ticket, Value, Token)>,
    u32,
    bool,
    bool,
    bool,
);
type GrantRow = (ThreadRow, Vec<(Ticket, Value)>, Vec<Ticket>, bool);

fn unknown(what: &str, name: &str) -> PyErr {
    PyValueError::new_err(format!("unknown {what} {name:?}"))
}

fn thread_from(row: ThreadRow) -> PyResult<Thread> {
    let (revision, token, phase, expires_ms, since, answered, cancelled_at) = row;
    let phase = match phase.as_str() {
        "ungated" => Phase::Ungated,
        "running" => Phase::Running,
        "settled" => Phase::Settled,
        "broken" => Phase::Broken,
        other => return Err(unknown("phase", other)),
    };
    Ok(Thread {
        revision,
        token,
        phase,
        expires_ms,
        since,
        answered,
        cancelled_at,
    })
}

fn thread_row(thread: Thread) -> ThreadRow {
    let Thread {
        revision,
        token,
        phase,
        expires_ms,
        since,
        answered,
        cancelled_at,
    } = thread;
    let phase = match phase {
        Phase::Ungated => "ungated",
        Phase::Running => "running",
        Phase::Settled => "settled",
        Phase::Broken => "broken",
    };
    (
        revision,
        token,
        phase.into(),
        expires_ms,
        since,
        answered,
        cancelled_at,
    )
}

fn task_from(row: TaskRow) -> Task {
    let (waits_on, opaque, replay_safe, was_replay_safe, open_intents, has_receipts, acted) = row;
    let question = |(ticket, breakpoint, due_ms)| Question {
        ticket,
        breakpoint,
        due_ms,
    };
    let waits_on = waits_on.into_iter().map(question).collect();
    Task {
        waits_on,
        opaque,
        replay_safe,
        was_replay_safe,
        open_intents,
        has_receipts,
        acted,
    }
}

fn view_from(row: ViewRow) -> PyResult<View> {
    let (now_ms, thread, head, tasks, log, open_calls, step_has_calls, blocked, other_code) = row;
    let accepted = |(ticket, value, token)| Accepted {
        ticket,
        value,
        token,
    };
    Ok(View {
        now_ms,
        thread: thread_from(thread)?,
        head,
        tasks: tasks.into_iter().map(task_from).collect(),
        log: log.into_iter().map(accepted).collect(),
        open_calls,
        step_has_calls,
        blocked,
        other_code,
    })
}

fn request_from(kind: &str, detail: &Bound<'_, PyAny>) -> PyResult<Request> {
    Ok(match kind {
        "start" => Request::Start,
        "answer" => {
            let pairs: Vec<(Ticket, Value)> = detail.extract()?;
            let answer = |(ticket, value)| Answer { ticket, value };
            Request::Answer(pairs.into_iter().map(answer).collect())
        }
        "resend" => {
            let [(ticket, value)] = detail.extract::<[(Ticket, Value); 1]>()?;
            Request::Resend(Answer { ticket, value })
        }
        "bare" => {
            let (value, superseded, mapping) = detail.extract()?;
            Request::Bare {
                value,
                superseded,
                mapping,
            }
        }
        "continue" => Request::Continue {
            superseded: detail.extract()?,
        },
        "recover" => Request::Recover,
        "update" => Request::Update,
        "fork" => Request::Fork(detail.extract()?),
        "retry" => Request::Retry,
        "resolve" => {
            let (task, effect) = detail.extract()?;
            Request::Resolve { task, effect }
        }
        "settle" => Request::Settle,
        "withdraw" => Request::Withdraw(detail.extract()?),
        "expire" => Request::Expire,
        "cancel" => Request::Cancel,
        other => return Err(unknown("request", other)),
    })
}

#[pyfunction(name = "admit")]
fn py_admit(
    view: ViewRow,
    kind: &str,
    detail: &Bound<'_, PyAny>,
    lease_ms: Millis,
    allow_bare: bool,
) -> PyResult<(&'static str, Option<Ticket>, Option<GrantRow>)> {
    let policy = Policy {
        lease_ms,
        allow_bare,
    };
    Ok(
        match admit(
            &view_from(view)?,
            &request_from(kind, detail)?,
            &policy,
            ALL,
        ) {
            Decision::Grant(Grant {
                thread,
                accept,
                deliver,
                run,
            }) => {
                let accept = accept.iter().map(|a| (a.ticket, a.value)).collect();
                (
                    "grant",
                    None,
                    Some((thread_row(thread), accept, deliver, run)),
                )
            }
            Decision::Observe => ("observe", None, None),
            Decision::Wait => ("wait", None, None),
            Decision::Refuse(refusal) => match refusal {
                Refusal::AlreadyAnswered(ticket) => ("already_answered", Some(ticket), None),
                Refusal::UnknownTicket(ticket) => ("unknown_ticket", Some(ticket), None),
                Refusal::Expired(ticket) => ("expired", Some(ticket), None),
                Refusal::Acted(ticket) => ("acted", Some(ticket), None),
                Refusal::OtherCode => ("other_code", None, None),
                Refusal::TicketRequired => ("ticket_required", None, None),
                Refusal::Busy => ("busy", None, None),
                Refusal::InDoubt => ("in_doubt", None, None),
                Refusal::Cancelled => ("cancelled", None, None),
                Refusal::Superseded => ("superseded", None, None),
                Refusal::Unfinished => ("unfinished", None, None),
                Refusal::NothingToDo => ("nothing_to_do", None, None),
            },
        },
    )
}

#[pyfunction(name = "state")]
fn py_state(view: ViewRow) -> PyResult<(&'static str, Vec<usize>, Vec<bool>)> {
    let view = view_from(view)?;
    let may_have_run = view.tasks.iter().map(|t| view.may_have_run(t)).collect();
    let (name, doubts) = match state(&view, ALL) {
        State::Unknown => ("unknown", vec![]),
        State::Running => ("running", vec![]),
        State::Parked => ("parked", vec![]),
        State::Interrupted => ("interrupted", vec![]),
        State::InDoubt => ("in_doubt", view.doubts(ALL)),
        State::Finished => ("finished", vec![]),
        State::Cancelled => ("cancelled", vec![]),
    };
    Ok((name, doubts, may_have_run))
}

#[pyfunction(name = "is_leased")]
fn py_is_leased(thread: ThreadRow, now_ms: Millis) -> PyResult<bool> {
    Ok(thread_from(thread)?.is_leased(now_ms, ALL))
}

#[pyfunction(name = "unchanged")]
fn py_unchanged(read: ThreadRow, current: ThreadRow) -> PyResult<bool> {
    Ok(unchanged(&thread_from(read)?, &thread_from(current)?, ALL))
}

#[pyfunction(name = "renew")]
fn py_renew(
    current: ThreadRow,
    token: Token,
    now_ms: Millis,
    lease_ms: Millis,
) -> PyResult<Option<ThreadRow>> {
    Ok(renew(&thread_from(current)?, token, now_ms, lease_ms, ALL).map(thread_row))
}

#[pyfunction(name = "release")]
fn py_release(
    current: ThreadRow,
    token: Token,
    settled: bool,
    now_ms: Millis,
) -> PyResult<Option<ThreadRow>> {
    let ending = if settled {
        Ending::Settled
    } else {
        Ending::Broken
    };
    Ok(release(&thread_from(current)?, token, ending, now_ms, ALL).map(thread_row))
}

fn receipt_from((state, idempotent): (String, bool)) -> PyResult<Receipt> {
    Ok(match state.as_str() {
        "open" => Receipt::Intent { idempotent },
        "twin" => Receipt::Twin,
        "unseen" => Receipt::Unseen,
        "done" => Receipt::Done,
        other => return Err(unknown("receipt", other)),
    })
}

#[pyfunction(name = "effect")]
fn py_effect(
    stored: Option<(String, bool)>,
    call: (bool, bool),
    others: (bool, bool, bool),
) -> PyResult<&'static str> {
    let stored = stored.map(receipt_from).transpose()?;
    let ((idempotent, same_details), (open, inherited, unseen)) = (call, others);
    let call = Call {
        idempotent,
        same_details,
    };
    let others = Others {
        open,
        inherited,
        unseen,
    };
    Ok(match effect(stored, call, others, ALL) {
        Effect::Call => "call",
        Effect::Replay => "replay",
        Effect::Hold => "hold",
        Effect::Block => "block",
        Effect::HoldAsTwin => "twin",
        Effect::Differs => "differs",
    })
}

#[pyfunction(name = "trusts_key")]
fn py_trusts_key(age_ms: Option<Millis>, ttl_ms: Millis) -> bool {
    trusts_key(age_ms, ttl_ms, ALL)
}

#[pyfunction(name = "stays_open")]
fn py_stays_open(before: Option<(String, bool)>, no_effect: bool) -> PyResult<bool> {
    let before = before.map(receipt_from).transpose()?;
    Ok(stays_open(before, no_effect, ALL))
}

#[pyfunction(name = "consent")]
fn py_consent(permits: Vec<(bool, bool, bool, bool)>) -> (&'static str, Option<usize>) {
    let permit = |(yes, live, same_details, spent)| Permit {
        yes,
        live,
        same_details,
        spent,
    };
    let permits: Vec<Permit> = permits.into_iter().map(permit).collect();
    match consent(&permits, ALL) {
        Ok(at) => ("given", Some(at)),
        Err(Denial::NotAsked) => ("not_asked", None),
        Err(Denial::OtherDetails) => ("other_details", None),
        Err(Denial::OutsideBlock) => ("outside_block", None),
        Err(Denial::NoYes) => ("no_yes", None),
        Err(Denial::Spent) => ("spent", None),
    }
}

#[pyfunction(name = "after_block")]
fn py_after_block(
    failed: bool,
    sender_is_told: bool,
    acted: bool,
    permit_unused: bool,
) -> &'static str {
    let block = Block {
        failed,
        sender_is_told,
        acted,
        permit_unused,
    };
    match after_block(block, ALL) {
        AnswerState::Finished => "finished",
        AnswerState::Unfinished => "unfinished",
        AnswerState::GivenBack => "given_back",
    }
}

#[pyfunction(name = "prune")]
fn py_prune(view: ViewRow, older_than_ms: Millis) -> PyResult<Option<ThreadRow>> {
    Ok(prune(&view_from(view)?, older_than_ms, ALL).map(thread_row))
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::{
        py_admit, py_after_block, py_consent, py_effect, py_is_leased, py_prune, py_release,
        py_renew, py_state, py_stays_open, py_trusts_key, py_unchanged,
    };
}
