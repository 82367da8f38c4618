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
        "bare" => {
            let (value, superseded) = detail.extract()?;
            Request::Bare { value, superseded }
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
        "failed" => Receipt::Failed { idempotent },
        "twin" => Receipt::Twin,
        "unseen" => Receipt::Unseen,
        "done" => Receipt::Done,
        other => return Err(unknown("receipt", other)),
    })
}

#[pyfunction(name = "effect")]
fn py_effect(
    stored: Option<(String, bool)>,
    idempotent: bool,
    open: bool,
    unseen: bool,
) -> PyResult<&'static str> {
    let stored = stored.map(receipt_from).transpose()?;
    Ok(
        match effect(stored, idempotent, Others { open, unseen }, ALL) {
            Effect::Call => "call",
            Effect::Replay => "replay",
            Effect::Hold => "hold",
            Effect::Block => "block",
            Effect::HoldAsTwin => "twin",
        },
    )
}

#[pyfunction(name = "after_error")]
fn py_after_error(
    before: Option<(String, bool)>,
    failure: &str,
    idempotent: bool,
) -> PyResult<Option<&'static str>> {
    let failure = match failure {
        "no_effect" => Failure::NoEffect,
        "unknown" => Failure::Unknown,
        "other" => Failure::Other,
        other => return Err(unknown("failure", other)),
    };
    let before = before.map(receipt_from).transpose()?;
    let after = after_error(before, failure, idempotent, ALL);
    Ok(after.map(|receipt| match receipt {
        Receipt::Failed { .. } => "failed",
        _ => "open",
    }))
}

#[pyfunction(name = "prune")]
fn py_prune(view: ViewRow, older_than_ms: Millis) -> PyResult<Option<ThreadRow>> {
    Ok(prune(&view_from(view)?, older_than_ms, ALL).map(thread_row))
}

#[pymodule]
mod _core {
    #[pymodule_export]
    use super::{
        py_admit, py_after_error, py_effect, py_is_leased, py_prune, py_release, py_renew,
        py_state, py_unchanged,
    };
}
