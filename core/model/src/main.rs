//! Runs the model checks at given bounds.

use std::error::Error;
use std::process::ExitCode;

use pico_args::Arguments;
use resumegate_model::report::Report;
use resumegate_model::safeguards::{Safeguard, OF_PAYMENTS, OF_RACES};
use resumegate_model::{contract, gate, payments};
use serde_json::{json, Value};

const USAGE: &str = "\
Usage: model-check COMMAND [BOUNDS] [--json]

  gate        check the gate as it ships, with workers that race
      --workers 3  --steps 2  --width 1  --forks 1  --runs 1  --faults 1 (or: any)
      --cleanup   operators also cancel and prune

  payments    check it under retries, caught errors and new input
      --width 1
      --deploys        the code also changes
      --details-only   every call carries details, and none an identity

  safeguards  switch each safeguard off in turn, or only --without NAME
              It takes the bounds of gate, with --cleanup and --deploys always on.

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
            let (shown, bounds) = gate_bounds(&mut arguments, false)?;
            (shown, vec![gate_job(bounds, None)])
        }
        "payments" => {
            let bounds = payments_bounds(&mut arguments)?;
            let shown = json!({"width": bounds.width, "deploys": bounds.deploys, "details_only": bounds.details_only});
            (shown, vec![payments_job(bounds, None)])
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

fn gate_bounds(arguments: &mut Arguments, cleanup: bool) -> Parsed<(Value, gate::Bounds)> {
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
    let cleanup = arguments.contains("--cleanup") || cleanup;
    let bounds = gate::Bounds {
        workers,
        steps,
        width,
        forks,
        runs,
        faults,
        cleanup,
    };
    bounds.validate()?;
    let faults = faults.map_or(json!("any"), Value::from);
    let shown = json!({
        "workers": workers, "steps": steps, "width": width, "forks": forks, "runs": runs, "faults": faults,
        "cleanup": cleanup,
    });
    Ok((shown, bounds))
}

fn payments_bounds(arguments: &mut Arguments) -> Parsed<payments::Bounds> {
    let bounds = payments::Bounds {
        width: number(arguments, "--width", 1)?,
        deploys: arguments.contains("--deploys"),
        details_only: arguments.contains("--details-only"),
    };
    bounds.validate()?;
    Ok(bounds)
}

fn gate_job(bounds: gate::Bounds, without: Option<Safeguard>) -> Job {
    Job {
        run: Box::new(move || gate::check(bounds, without)),
        must_break: without.is_some(),
    }
}

fn payments_job(bounds: payments::Bounds, without: Option<Safeguard>) -> Job {
    Job {
        run: Box::new(move || payments::check(bounds, without)),
        must_break: without.is_some(),
    }
}

fn safeguard_jobs(arguments: &mut Arguments) -> Parsed<(Value, Vec<Job>)> {
    let (shown, races) = gate_bounds(arguments, true)?;
    let payments = payments::Bounds {
        width: races.width,
        deploys: true,
        details_only: false,
    };
    let only: Option<String> = arguments.opt_value_from_str("--without")?;
    let wanted = |list: &'static [Safeguard]| {
        let is_named = |it: &&Safeguard| only.as_ref().is_none_or(|name| name == it.name);
        list.iter().filter(is_named).copied().map(Some)
    };
    let jobs: Vec<_> = wanted(OF_RACES)
        .map(|without| gate_job(races, without))
        .chain(wanted(OF_PAYMENTS).map(|without| payments_job(payments, without)))
        .collect();
    if jobs.is_empty() {
        let names = Vec::from_iter(OF_RACES.iter().chain(OF_PAYMENTS).map(|it| it.name));
        return Err(format!("--without takes one of {}", names.join(", ")).into());
    }
    Ok((shown, jobs))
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
