//! Who may run a thread: admit, refuse, wait, take over or hold.

use crate::{state, Millis, Phase, Safeguards, State, Thread, Ticket, Value, View};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Answer {
    pub ticket: Ticket,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Request {
    /// New input. It abandons a parked or interrupted run.
    Start,
    /// Answers by ticket: all are taken, or none.
    Answer(Vec<Answer>),
    /// An answer without a ticket. `superseded`: the caller named a checkpoint that is not the newest.
    Bare { value: Value, superseded: bool },
    /// Go on: take over an interrupted run, or pass the breakpoints of a parked one.
    Continue { superseded: bool },
    /// Take over an interrupted run, and do nothing to any other.
    Recover,
    /// Edit the state, which makes a new checkpoint and so new `once` keys.
    Update,
    /// Branch off an old checkpoint. The ticket names the fork, and is logged with that branch's
    /// first checkpoint, not at admission.
    Fork(Ticket),
    /// An operator has the unfinished tasks run again, open intents included.
    Retry,
    /// An operator supplies the output of `tasks[task]`, or the result of one of its open intents.
    Resolve { task: usize, effect: bool },
    /// An operator ends the run, even under a live lease.
    Cancel,
}

/// The user's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Policy {
    pub lease_ms: Millis,
    /// Take an answer without a ticket whenever exactly one question is open.
    pub allow_bare: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Refusal {
    AlreadyAnswered(Ticket),
    UnknownTicket(Ticket),
    TicketRequired,
    Busy,
    InDoubt,
    Cancelled,
    /// The caller wants to go on from an old checkpoint, which only a fork may do.
    Superseded,
    /// The request would drop an interrupted run's accepted answers or receipts.
    Unfinished,
    /// The run is not in a state that this operator call applies to.
    NothingToDo,
}

/// What to store, in one transaction, if the row is [`crate::unchanged`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Grant {
    /// The new row. Its token is the caller's.
    pub thread: Thread,
    /// To be logged under that token. A breakpoint passed by [`Request::Continue`] has value 0.
    pub accept: Vec<Answer>,
    /// The questions whose logged answers the tasks get, `accept` included.
    pub deliver: Vec<Ticket>,
    /// Whether tasks may run. False for an update, a cancel, and a resolve that leaves other doubts.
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
    case.decide(request).unwrap_or_else(Decision::Refuse)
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
            (&Request::Bare { value, superseded }, _) => return self.bare(value, superseded),
            (&Request::Fork(fork), _)
                if self.safeguards.fork_once && self.view.accepted(fork).is_some() =>
            {
                return Err(Refusal::AlreadyAnswered(fork))
            }
            (Request::Cancel, Unknown | Finished | Cancelled) => return Err(Refusal::NothingToDo),
            (Request::Cancel, _) => self.cancel(),
            // Waiting would let a duplicate pass the next breakpoint, or start a second run.
            (_, Running) => return Err(Refusal::Busy),

            (Request::Retry, InDoubt | Interrupted) => self.resume(Vec::new()),
            (&Request::Resolve { task, effect }, InDoubt | Interrupted) => {
                self.resolve(task, effect)?
            }
            (_, InDoubt) => return Err(Refusal::InDoubt),
            (Request::Recover, Interrupted) => self.resume(Vec::new()),
            (Request::Recover | Request::Retry | Request::Resolve { .. }, _) => {
                return Err(Refusal::NothingToDo)
            }

            (Request::Continue { superseded: true }, _) => return Err(Refusal::Superseded),
            (Request::Continue { .. }, Cancelled) => return Err(Refusal::Cancelled),
            (Request::Continue { .. }, Unknown | Finished) => return Ok(Decision::Observe),
            (Request::Continue { .. }, Parked) => self.resume(self.open_breakpoints()),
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
            (Request::Start | Request::Fork(_), _) => {
                let mut grant = self.begin();
                // An answer to an abandoned question may still be on its way.
                grant.thread.answered |= !self.view.questions().is_empty();
                grant
            }
        };
        Ok(Decision::Grant(grant))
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
        if let Some(stray) = fresh.iter().find(|answer| !is_asked(answer)) {
            return Err(Refusal::UnknownTicket(stray.ticket));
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
        let relaxed = self.policy.allow_bare || !self.safeguards.require_ticket;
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

    fn cancel(&self) -> Grant {
        let mut grant = self.lease();
        grant.thread.phase = Phase::Broken;
        grant.thread.expires_ms = self.view.now_ms;
        grant.thread.cancelled_at = self.view.head;
        grant.run = false;
        grant
    }

    fn open_breakpoints(&self) -> Vec<Answer> {
        let open = self.view.open_questions().into_iter();
        open.filter(|question| question.breakpoint)
            .map(|question| Answer {
                ticket: question.ticket,
                value: 0,
            })
            .collect()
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
