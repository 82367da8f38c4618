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
type TaskRow = (Vec<(Ticket, bool)>, bool, bool, u32, bool);
type ViewRow = (
    Millis,
    ThreadRow,
    Option<CheckpointId>,
    Vec<TaskRow>,
    Vec<(Ticket, Value, Token)>,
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

fn task_from((waits_on, opaque, replay_safe, open_intents, has_receipts): TaskRow) -> Task {
    let question = |(ticket, breakpoint)| Question { ticket, breakpoint };
    let waits_on = waits_on.into_iter().map(question).collect();
    Task {
        waits_on,
        opaque,
        replay_safe,
        open_intents,
        has_receipts,
    }
}

fn view_from((now_ms, thread, head, tasks, log): ViewRow) -> PyResult<View> {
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
fn py_state(view: ViewRow) -> PyResult<(&'static str, Vec<usize>)> {
    let view = view_from(view)?;
    Ok(match state(&view, ALL) {
        State::Unknown => ("unknown", vec![]),
        State::Running => ("running", vec![]),
        State::Parked => ("parked", vec![]),
        State::Interrupted => ("interrupted", vec![]),
        State::InDoubt => ("in_doubt", view.doubts(ALL)),
        State::Finished => ("finished", vec![]),
        State::Cancelled => ("cancelled", vec![]),
    })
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

#[pyfunction(name = "effect")]
fn py_effect(stored: Option<(bool, bool)>, idempotent: bool) -> &'static str {
    let receipt = stored.map(|(done, idempotent)| match done {
        true => Receipt::Done,
        false => Receipt::Intent { idempotent },
    });
    match effect(receipt, idempotent, ALL) {
        Effect::Call => "call",
        Effect::Replay => "replay",
        Effect::Hold => "hold",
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
        py_admit, py_effect, py_is_leased, py_prune, py_release, py_renew, py_state, py_unchanged,
    };
}
