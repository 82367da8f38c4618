//! Who may run a thread: admit, refuse, wait, take over or hold.

use crate::{state, Millis, Phase, Safeguards, State, Task, Thread, Ticket, Value, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Answer {
    pub ticket: Ticket,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// New input. It abandons a parked run, or an interrupted one that has no answer to carry out
    /// and whose step began no call.
    Start,
    /// Answers by ticket: all are taken, or none.
    Answer(Vec<Answer>),
    /// A sweep sends a logged answer again. If that was withdrawn meanwhile, it is no new answer.
    Resend(Answer),
    /// An answer without a ticket.
    Bare {
        value: Value,
        /// The caller named a checkpoint that is not the newest.
        superseded: bool,
        /// It is a map, and so may be an answer under a mangled ticket.
        mapping: bool,
    },
    /// Go on: take over an interrupted run, or give a parked one's breakpoints a bare answer.
    Continue { superseded: bool },
    /// Take over an interrupted run, and do nothing to any other.
    Recover,
    /// Edit the state, which makes a new checkpoint. Unfinished tasks keep their calls.
    Update,
    /// Branch off an old checkpoint. The ticket names the fork, and is logged with that branch's
    /// first checkpoint, not at admission.
    Fork(Ticket),
    /// An operator has the unfinished tasks run again, open intents included.
    Retry,
    /// An operator supplies the output of `tasks[task]`, or the result of one of its open intents.
    Resolve { task: usize, effect: bool },
    /// An operator or a lookup says whether an open call had its effect. Nothing runs.
    Settle,
    /// An operator reopens a question whose answer its task could not use. Nothing runs.
    Withdraw(Ticket),
    /// Close the overdue questions, and let their tasks see that.
    Expire,
    /// An operator ends the run, even under a live lease. Open calls stay open.
    Cancel,
}

/// The user's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    pub lease_ms: Millis,
    /// Take an answer without a ticket whenever exactly one question, or any breakpoint, is open.
    pub allow_bare: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    AlreadyAnswered(Ticket),
    UnknownTicket(Ticket),
    /// The question's time ran out before this answer came.
    Expired(Ticket),
    TicketRequired,
    Busy,
    InDoubt,
    Cancelled,
    /// The caller wants to go on from an old checkpoint, which only a fork may do.
    Superseded,
    /// The request would drop an interrupted run's accepted answers or receipts.
    Unfinished,
    /// The loaded code cannot continue the stored step.
    OtherCode,
    /// The answer cannot be withdrawn, because an effect may have followed from it.
    Acted(Ticket),
    /// The run is not in a state that this operator call applies to.
    NothingToDo,
}

/// What to store, in one transaction, if the row is [`crate::unchanged`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    /// The new row. Its token is the caller's.
    pub thread: Thread,
    /// To be logged under that token. A breakpoint passed by [`Request::Continue`] has value 0,
    /// and so has a question closed by [`Request::Expire`].
    pub accept: Vec<Answer>,
    /// The questions whose logged answers the tasks get, `accept` included.
    pub deliver: Vec<Ticket>,
    /// Whether tasks may run. If not, and the row is leased, the holder stores an edit or the
    /// output that an operator supplied.
    pub run: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Decision {
    Grant(Grant),
    /// There is nothing to run: report the stored state, without a lease.
    Observe,
    /// Read and ask again; after a bounded time, refuse as [`Refusal::Busy`].
    Wait,
    Refuse(Refusal),
}

/// Decide a request.
pub fn admit(view: &View, request: &Request, policy: &Policy, safeguards: &Safeguards) -> Decision {
    let case = Case {
        view,
        state: state(view, safeguards),
        policy,
        safeguards,
    };
    use Request::*;
    let continues = !matches!(request, Start | Fork(_) | Settle | Withdraw(_) | Cancel);
    match case.decide(request) {
        Ok(Decision::Grant(_)) if continues && view.other_code && safeguards.same_code => {
            Decision::Refuse(Refusal::OtherCode)
        }
        outcome => outcome.unwrap_or_else(Decision::Refuse),
    }
}

struct Case<'a> {
    view: &'a View,
    state: State,
    policy: &'a Policy,
    safeguards: &'a Safeguards,
}

type Outcome = Result<Decision, Refusal>;

impl Case<'_> {
    fn decide(&self, request: &Request) -> Outcome {
        use State::*;
        let grant = match (request, self.state) {
            (Request::Answer(answers), _) => return self.answer(answers),
            (Request::Resend(answer), _)
                if self.safeguards.resend_only && self.view.accepted(answer.ticket).is_none() =>
            {
                return Err(Refusal::NothingToDo)
            }
            (&Request::Resend(answer), _) => return self.answer(&[answer]),
            (Request::Bare { mapping: true, .. }, _) if !self.takes_bare() => {
                return Err(Refusal::TicketRequired)
            }
            (
                &Request::Bare {
                    value, superseded, ..
                },
                _,
            ) => return self.bare(value, superseded),
            (&Request::Fork(fork), _)
                if self.safeguards.fork_once && self.view.accepted(fork).is_some() =>
            {
                return Err(Refusal::AlreadyAnswered(fork))
            }
            (Request::Cancel, Unknown | Finished | Cancelled) => return Err(Refusal::NothingToDo),
            (Request::Cancel, _) => self.cancel(),
            // Waiting would let a duplicate pass the next breakpoint, or start a second run.
            (_, Running) => return Err(Refusal::Busy),

            (Request::Settle, _) => self.note(),
            (&Request::Withdraw(ticket), InDoubt | Interrupted) => self.withdraw(ticket)?,
            (Request::Retry, InDoubt | Interrupted) => self.resume(Vec::new()),
            (&Request::Resolve { task, effect }, InDoubt | Interrupted) => {
                self.resolve(task, effect)?
            }
            (_, InDoubt) => return Err(Refusal::InDoubt),
            (Request::Recover, Interrupted) => self.resume(Vec::new()),
            (Request::Expire, Parked | Interrupted) => self.expire()?,
            (
                Request::Recover
                | Request::Retry
                | Request::Resolve { .. }
                | Request::Withdraw(_)
                | Request::Expire,
                _,
            ) => return Err(Refusal::NothingToDo),

            (Request::Continue { superseded: true }, _) => return Err(Refusal::Superseded),
            (Request::Continue { .. }, Cancelled) => return Err(Refusal::Cancelled),
            (Request::Continue { .. }, Unknown | Finished) => return Ok(Decision::Observe),
            (Request::Continue { .. }, Parked) => self.pass_breakpoints()?,
            (Request::Continue { .. }, Interrupted) => self.resume(Vec::new()),

            (Request::Update, Cancelled) => return Err(Refusal::Cancelled),
            (Request::Update, Interrupted) if self.view.tasks.iter().any(|t| t.has_receipts) => {
                return Err(Refusal::Unfinished)
            }
            (Request::Update, _) => Grant {
                run: false,
                ..self.lease()
            },
            (Request::Fork(_), Interrupted) => return Err(Refusal::Unfinished),
            (Request::Start, Interrupted) if self.has_work_to_lose() => {
                return Err(Refusal::Unfinished)
            }
            (Request::Start | Request::Fork(_), _) => {
                let mut grant = self.begin();
                // An answer to an abandoned question may still be on its way.
                grant.thread.answered |= !self.view.questions().is_empty();
                grant
            }
        };
        Ok(Decision::Grant(grant))
    }

    fn takes_bare(&self) -> bool {
        self.policy.allow_bare || !self.safeguards.require_ticket
    }

    fn has_work_to_lose(&self) -> bool {
        let (view, safeguards) = (self.view, self.safeguards);
        let answered = view.log.iter().any(|row| row.token >= view.thread.since);
        (safeguards.finish_calls_first && view.step_has_calls)
            || (safeguards.finish_answer_first && answered)
    }

    fn answer(&self, answers: &[Answer]) -> Outcome {
        let mut fresh = Vec::new();
        let mut resent = Vec::new();
        for answer in answers {
            match self.view.accepted(answer.ticket) {
                Some(logged) if self.safeguards.consume_once => {
                    if self.safeguards.same_answer && logged.value != answer.value {
                        return Err(Refusal::AlreadyAnswered(answer.ticket));
                    }
                    resent.push(logged);
                }
                _ => fresh.push(*answer),
            }
        }
        if fresh.is_empty() {
            let first = resent.first().ok_or(Refusal::TicketRequired)?;
            let current = resent.iter().any(|row| row.token >= self.view.thread.since);
            return match self.state {
                State::Interrupted if current => Ok(Decision::Grant(self.resume(fresh))),
                State::InDoubt if current => Err(Refusal::InDoubt),
                _ => Err(Refusal::AlreadyAnswered(first.ticket)),
            };
        }
        // The holder may be about to store this very question, so it is too early to call it unknown.
        if self.state == State::Running {
            return Ok(Decision::Wait);
        }
        let asked = self.view.questions();
        let is_asked = |answer: &&Answer| asked.iter().any(|q| q.ticket == answer.ticket);
        let stray = fresh.iter().find(|answer| !is_asked(answer));
        if let Some(stray) = stray.filter(|_| self.safeguards.known_question) {
            return Err(Refusal::UnknownTicket(stray.ticket));
        }
        let overdue = self.overdue();
        let late = fresh.iter().find(|answer| overdue.contains(&answer.ticket));
        if let Some(late) = late {
            return Err(Refusal::Expired(late.ticket));
        }
        match self.state {
            State::Cancelled => Err(Refusal::Cancelled),
            State::InDoubt => Err(Refusal::InDoubt),
            _ => {
                let mut grant = self.resume(fresh);
                grant.thread.answered = true;
                Ok(Decision::Grant(grant))
            }
        }
    }

    fn bare(&self, value: Value, superseded: bool) -> Outcome {
        let thread = &self.view.thread;
        let relaxed = self.takes_bare();
        let open = match self.state {
            State::Running if !thread.answered => return Ok(Decision::Wait),
            State::Running => Vec::new(),
            _ => self.view.open_questions(),
        };
        let latest = self.view.log.iter().max_by_key(|row| row.token);
        let ticket = match (open.as_slice(), latest) {
            ([_], _) if superseded => return Err(Refusal::Superseded),
            ([only], _) if !only.breakpoint && (relaxed || !thread.answered) => only.ticket,
            // With nothing open it can only be a resend, and a resend never adds an answer.
            ([], Some(latest)) if thread.answered => latest.ticket,
            _ => return Err(Refusal::TicketRequired),
        };
        self.answer(&[Answer { ticket, value }])
    }

    fn resolve(&self, task: usize, effect: bool) -> Result<Grant, Refusal> {
        let target = self.view.tasks.get(task).ok_or(Refusal::NothingToDo)?;
        if !self.view.may_have_run(target) || (effect && target.open_intents == 0) {
            return Err(Refusal::NothingToDo);
        }
        let cleared = !effect || target.open_intents == 1;
        let doubts = self.view.doubts(self.safeguards);
        Ok(Grant {
            run: cleared && doubts.iter().all(|&other| other == task),
            ..self.resume(Vec::new())
        })
    }

    fn withdraw(&self, ticket: Ticket) -> Result<Grant, Refusal> {
        let view = self.view;
        let asks = |task: &Task| task.waits_on.iter().any(|q| q.ticket == ticket);
        if !view.tasks.iter().any(asks) || view.accepted(ticket).is_none() {
            return Err(Refusal::NothingToDo);
        }
        let acted = view.tasks.iter().any(|task| asks(task) && task.acted);
        if self.safeguards.withdraw_only_unused && acted {
            return Err(Refusal::Acted(ticket));
        }
        let mut grant = self.note();
        let at_rest = |task: &Task| asks(task) || !view.may_have_run(task);
        if view.tasks.iter().all(at_rest) {
            grant.thread.phase = Phase::Settled;
        }
        Ok(grant)
    }

    fn expire(&self) -> Result<Grant, Refusal> {
        let closed = |ticket| Answer { ticket, value: 0 };
        let overdue: Vec<Answer> = self.overdue().into_iter().map(closed).collect();
        if overdue.is_empty() {
            return Err(Refusal::NothingToDo);
        }
        let mut grant = self.resume(overdue);
        grant.thread.answered = true;
        Ok(grant)
    }

    fn overdue(&self) -> Vec<Ticket> {
        let open = self.view.open_questions().into_iter();
        open.filter(|question| question.is_overdue(self.view.now_ms))
            .map(|question| question.ticket)
            .collect()
    }

    fn cancel(&self) -> Grant {
        let mut grant = self.note();
        grant.thread.phase = Phase::Broken;
        grant.thread.cancelled_at = self.view.head;
        grant
    }

    /// A change of the records that takes no lease. It fences the last holder, who may yet wake.
    fn note(&self) -> Grant {
        let mut grant = self.lease();
        grant.thread.phase = match self.view.thread.phase {
            Phase::Settled => Phase::Settled,
            _ => Phase::Broken,
        };
        grant.thread.expires_ms = self.view.now_ms;
        grant.run = false;
        grant
    }

    fn pass_breakpoints(&self) -> Result<Grant, Refusal> {
        let open = self.view.open_questions().into_iter();
        let passed: Vec<Answer> = open
            .filter(|question| question.breakpoint)
            .map(|question| Answer {
                ticket: question.ticket,
                value: 0,
            })
            .collect();
        let may_be_stale = self.view.thread.answered && !self.policy.allow_bare;
        if !passed.is_empty() && may_be_stale && self.safeguards.breakpoint_ticket {
            return Err(Refusal::TicketRequired);
        }
        let mut grant = self.resume(passed);
        grant.thread.answered |= !grant.accept.is_empty();
        Ok(grant)
    }

    /// Go on from the newest checkpoint.
    fn resume(&self, accept: Vec<Answer>) -> Grant {
        let asked = self.view.questions().into_iter().map(|q| q.ticket);
        let deliver = asked
            .filter(|&ticket| {
                accept.iter().any(|answer| answer.ticket == ticket)
                    || (self.safeguards.redeliver && self.view.accepted(ticket).is_some())
            })
            .collect();
        let lease = match self.state {
            State::Parked => self.begin(),
            _ => self.lease(),
        };
        Grant {
            accept,
            deliver,
            ..lease
        }
    }

    /// A lease that opens a new stretch of work.
    fn begin(&self) -> Grant {
        let mut grant = self.lease();
        grant.thread.since = grant.thread.token;
        grant
    }

    fn lease(&self) -> Grant {
        let before = self.view.thread;
        Grant {
            thread: Thread {
                revision: before.revision + 1,
                token: before.token + 1,
                phase: Phase::Running,
                expires_ms: self.view.now_ms.saturating_add(self.policy.lease_ms),
                ..before
            },
            accept: Vec::new(),
            deliver: Vec::new(),
            run: true,
        }
    }
}
