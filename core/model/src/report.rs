//! The result of one search, as text and as JSON.

use std::fmt;
use std::time::Duration;

use serde_json::{json, Value};

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Holds,
    /// With a shortest trace, one step a line.
    Violated(Vec<String>),
    /// A situation that the model ought to contain does occur.
    Reached,
    NotReached,
    /// The search stopped at another claim's counterexample.
    Undecided,
}

impl Verdict {
    fn word(&self) -> &'static str {
        match self {
            Self::Holds => "holds",
            Self::Violated(_) => "violated",
            Self::Reached => "reached",
            Self::NotReached => "not reached",
            Self::Undecided => "undecided",
        }
    }

    fn trace(&self) -> &[String] {
        match self {
            Self::Violated(trace) => trace,
            _ => &[],
        }
    }
}

#[derive(Clone, Debug)]
pub struct Claim {
    pub name: &'static str,
    pub verdict: Verdict,
}

#[derive(Clone, Debug)]
pub struct Report {
    pub title: String,
    pub distinct_states: usize,
    /// Whether every reachable state was visited.
    pub exhausted: bool,
    pub claims: Vec<Claim>,
    pub elapsed: Duration,
}

impl Report {
    pub fn violated(&self) -> Vec<&'static str> {
        self.named(|verdict| matches!(verdict, Verdict::Violated(_)))
    }

    /// Whether every property holds, and every situation is reached.
    pub fn is_sound(&self) -> bool {
        let is_good = |claim: &Claim| matches!(claim.verdict, Verdict::Holds | Verdict::Reached);
        self.claims.iter().all(is_good)
    }

    pub fn not_reached(&self) -> Vec<&'static str> {
        self.named(|verdict| *verdict == Verdict::NotReached)
    }

    fn named(&self, wanted: impl Fn(&Verdict) -> bool) -> Vec<&'static str> {
        let claims = self.claims.iter().filter(|claim| wanted(&claim.verdict));
        claims.map(|claim| claim.name).collect()
    }

    pub fn to_json(&self) -> Value {
        let claim = |Claim { name, verdict }: &Claim| json!({"name": name, "verdict": verdict.word(), "trace": verdict.trace()});
        json!({
            "title": self.title,
            "distinct_states": self.distinct_states,
            "exhausted": self.exhausted,
            "seconds": self.elapsed.as_secs_f64(),
            "violated": self.violated(),
            "properties": self.claims.iter().map(claim).collect::<Vec<_>>(),
        })
    }
}

impl fmt::Display for Report {
    /// Where something is violated, that alone is shown.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let extent = match self.exhausted {
            true => "all that are reachable",
            false => "stopped at a counterexample",
        };
        let (states, seconds) = (self.distinct_states, self.elapsed.as_secs_f64());
        let title = &self.title;
        writeln!(
            out,
            "{title}: {states} distinct states ({extent}), {seconds:.1} s"
        )?;
        let violated = self.violated();
        for Claim { name, verdict } in &self.claims {
            if violated.is_empty() || violated.contains(name) {
                writeln!(out, "  {:<12}{name}", verdict.word())?;
            }
            for (number, step) in (1..).zip(verdict.trace()) {
                writeln!(out, "    {number:>3}. {step}")?;
            }
        }
        Ok(())
    }
}
