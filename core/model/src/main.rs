//! Runs the model checks at given bounds.

use std::error::Error;
use std::process::ExitCode;

use pico_args::Arguments;
use resumegate_model::report::Report;
use resumegate_model::safeguards::{self, Safeguard};
use resumegate_model::{approvals, contract, gate, payments};
use serde_json::{json, Value};

const USAGE: &str = "\
Usage: model-check COMMAND [BOUNDS] [--json]

  gate        check the gate as it ships, with workers that race
      --workers 3  --steps 2  --width 1  --forks 1  --runs 1  --faults 1 (or: any)
      --cleanup       operators also cancel and prune
      --breakpoints   each question is a breakpoint

  payments    check it under retries, caught errors and new input
      --width 1
      --deploys        the code also changes
      --renames        a deploy renames the call
      --details-only   every call carries details, and none an identity

  approvals   check Approvals, with its questions and permits
      --questions 2
      --other-details   calls and questions also have a second amount
      --slow-asker      an asker pauses between its read and its insert
      --renames         a deploy renames the tool
      --expiry          questions also expire
      --idempotent      idempotent calls are searched too
      --identities      so are calls that carry an identity

  safeguards  switch each safeguard off in turn, or only --without NAME
              Each is searched at small bounds that show its need.

  contract    check the paper's contract without faults
  faults      the same, then with each of six faults: the fault matrix
  companions  the same with a second racer, rebuilt state, and parking in memory
      --tasks 3  --values 2  --resumes 2  --crashes 2  --strays 1

The numbers are the defaults. The exit status is 1 if a property fails with nothing switched
off, or if a missing safeguard or a fault breaks nothing; it is 2 for bad arguments.";

type Parsed<T> = Result<T, Box<dyn Error>>;

/// One search, and whether it ought to find a counterexample.
struct Job {
    run: Box<dyn Fn() -> Report>,
    must_break: bool,
}

impl Job {
    fn sound(run: impl Fn() -> Report + 'static) -> Self {
        Self {
            run: Box::new(run),
            must_break: false,
        }
    }
}

struct Plan {
    command: String,
    bounds: Value,
    jobs: Vec<Job>,
}

fn main() -> ExitCode {
    let mut arguments = Arguments::from_env();
    if arguments.contains(["-h", "--help"]) {
        println!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    let as_json = arguments.contains("--json");
    match plan(arguments) {
        Ok(plan) => ExitCode::from(u8::from(!execute(plan, as_json))),
        Err(error) => {
            eprintln!("model-check: {error}\n\n{USAGE}");
            ExitCode::from(2)
        }
    }
}

fn execute(
    Plan {
        command,
        bounds,
        jobs,
    }: Plan,
    as_json: bool,
) -> bool {
    if !as_json {
        println!("{command} {bounds}\n");
    }
    let mut passed = true;
    let mut reports = Vec::new();
    for job in jobs {
        let report = (job.run)();
        passed &= report.violated().is_empty() != job.must_break;
        if !as_json {
            println!("{report}");
        }
        reports.push(report);
    }
    if as_json {
        let checks: Vec<_> = reports.iter().map(Report::to_json).collect();
        println!(
            "{:#}",
            json!({"command": command, "bounds": bounds, "passed": passed, "checks": checks})
        );
    } else {
        for report in &reports {
            let broken = report.violated().join(", ");
            println!(
                "{:<40}breaks {}",
                report.title,
                if broken.is_empty() {
                    "nothing"
                } else {
                    &broken
                }
            );
        }
        println!("{}", if passed { "passed" } else { "FAILED" });
    }
    passed
}

fn plan(mut arguments: Arguments) -> Parsed<Plan> {
    let command = arguments.subcommand()?.ok_or("no command given")?;
    let (bounds, jobs) = match command.as_str() {
        "gate" => {
            let (shown, bounds) = gate_bounds(&mut arguments)?;
            (shown, vec![Job::sound(move || gate::check(bounds, None))])
        }
        "payments" => {
            let bounds = payments_bounds(&mut arguments)?;
            let shown = json!({"width": bounds.width, "deploys": bounds.deploys, "renames": bounds.renames, "details_only": bounds.details_only});
            (
                shown,
                vec![Job::sound(move || payments::check(bounds, None))],
            )
        }
        "approvals" => {
            let (shown, bounds) = approvals_bounds(&mut arguments)?;
            (
                shown,
                vec![Job::sound(move || approvals::check(bounds, None))],
            )
        }
        "safeguards" => safeguard_jobs(&mut arguments)?,
        "contract" | "faults" | "companions" => contract_jobs(&mut arguments, &command)?,
        other => return Err(format!("unknown command {other:?}").into()),
    };
    match arguments.finish().first() {
        Some(extra) => Err(format!("{command} does not take {extra:?}").into()),
        None => Ok(Plan {
            command,
            bounds,
            jobs,
        }),
    }
}

fn gate_bounds(arguments: &mut Arguments) -> Parsed<(Value, gate::Bounds)> {
    let small = gate::Bounds::SMALL;
    let workers = number(arguments, "--workers", small.workers)?;
    let steps = number(arguments, "--steps", small.steps)?;
    let width = number(arguments, "--width", small.width)?;
    let forks = number(arguments, "--forks", small.forks)?;
    let runs = number(arguments, "--runs", small.runs)?;
    let faults = match arguments
        .opt_value_from_str::<_, String>("--faults")?
        .as_deref()
    {
        None => small.faults,
        Some("any") => None,
        Some(text) => Some(parse("--faults", text)?),
    };
    let cleanup = arguments.contains("--cleanup");
    let breakpoints = arguments.contains("--breakpoints");
    let bounds = gate::Bounds {
        workers,
        steps,
        width,
        forks,
        runs,
        faults,
        cleanup,
        breakpoints,
    };
    bounds.validate()?;
    let faults = faults.map_or(json!("any"), Value::from);
    let shown = json!({
        "workers": workers, "steps": steps, "width": width, "forks": forks, "runs": runs, "faults": faults,
        "cleanup": cleanup, "breakpoints": breakpoints,
    });
    Ok((shown, bounds))
}

fn payments_bounds(arguments: &mut Arguments) -> Parsed<payments::Bounds> {
    let bounds = payments::Bounds {
        width: number(arguments, "--width", 1)?,
        deploys: arguments.contains("--deploys"),
        renames: arguments.contains("--renames"),
        details_only: arguments.contains("--details-only"),
    };
    bounds.validate()?;
    Ok(bounds)
}

fn approvals_bounds(arguments: &mut Arguments) -> Parsed<(Value, approvals::Bounds)> {
    let bounds = approvals::Bounds {
        questions: number(arguments, "--questions", approvals::Bounds::SMALL.questions)?,
        other_details: arguments.contains("--other-details"),
        slow_asker: arguments.contains("--slow-asker"),
        renames: arguments.contains("--renames"),
        expiry: arguments.contains("--expiry"),
        idempotent: arguments.contains("--idempotent"),
        identities: arguments.contains("--identities"),
    };
    bounds.validate()?;
    let shown = json!({
        "questions": bounds.questions, "renames": bounds.renames, "expiry": bounds.expiry,
        "identities": bounds.identities, "other_details": bounds.other_details,
        "slow_asker": bounds.slow_asker, "idempotent": bounds.idempotent,
    });
    Ok((shown, bounds))
}

fn safeguard_jobs(arguments: &mut Arguments) -> Parsed<(Value, Vec<Job>)> {
    let only: Option<String> = arguments.opt_value_from_str("--without")?;
    let is_named = |it: &&Safeguard| only.as_ref().is_none_or(|name| name == it.name);
    let job = |safeguard: &'static Safeguard| Job {
        run: Box::new(|| safeguard.search_without()),
        must_break: true,
    };
    let jobs = Vec::from_iter(safeguards::ALL.iter().filter(is_named).map(job));
    if jobs.is_empty() {
        let names = Vec::from_iter(safeguards::ALL.iter().map(|it| it.name));
        return Err(format!("--without takes one of {}", names.join(", ")).into());
    }
    Ok((json!({"without": only}), jobs))
}

fn contract_jobs(arguments: &mut Arguments, command: &str) -> Parsed<(Value, Vec<Job>)> {
    let small = contract::Bounds::SMALL;
    let tasks = number(arguments, "--tasks", small.tasks)?;
    let values = number(arguments, "--values", small.values)?;
    let resumes = number(arguments, "--resumes", small.resumes)?;
    let crashes = number(arguments, "--crashes", small.crashes)?;
    let strays = number(arguments, "--strays", small.strays)?;
    let bounds = contract::Bounds {
        tasks,
        values,
        resumes,
        crashes,
        strays,
    };
    bounds.validate()?;

    let (faults, check): (&[_], fn(_, _) -> _) = match command {
        "faults" => (&contract::FAULTS, contract::check),
        "companions" => (&contract::COMPANIONS, contract::check_in_full),
        _ => (&[], contract::check),
    };
    let faults = faults.iter().map(|&(_, fault)| Some(fault));
    let job = |fault: Option<_>| Job {
        run: Box::new(move || check(bounds, fault)),
        must_break: fault.is_some(),
    };
    let shown = json!({
        "tasks": tasks, "values": values, "resumes": resumes, "crashes": crashes, "strays": strays,
    });
    Ok((shown, [None].into_iter().chain(faults).map(job).collect()))
}

fn number(arguments: &mut Arguments, flag: &'static str, default: u8) -> Parsed<u8> {
    let text: Option<String> = arguments.opt_value_from_str(flag)?;
    text.map_or(Ok(default), |text| parse(flag, &text))
}

fn parse(flag: &str, text: &str) -> Parsed<u8> {
    let wrong = |_| format!("{flag} takes a number from 0 to 255, not {text:?}").into();
    text.parse().map_err(wrong)
}
