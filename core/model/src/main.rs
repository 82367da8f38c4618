//! Runs the model checks at given bounds.

use std::error::Error;
use std::process::ExitCode;

use pico_args::Arguments;
use resumegate_model::report::Report;
use resumegate_model::{contract, gate};
use serde_json::{json, Value};

const USAGE: &str = "\
Usage: model-check COMMAND [BOUNDS] [--json]

  gate        check the gate as it ships
  safeguards  switch each of the gate's safeguards off in turn, or only --without NAME
      --workers 3  --steps 2  --width 1  --forks 1  --runs 1  --faults 1 (or: any)
      --cleanup   operators also cancel and prune; always on for safeguards

  contract    check the paper's contract without faults
  faults      the same, then with each of six faults: the fault matrix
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
        "gate" | "safeguards" => gate_jobs(&mut arguments, command == "safeguards")?,
        "contract" | "faults" => contract_jobs(&mut arguments, command == "faults")?,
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

fn gate_jobs(arguments: &mut Arguments, switch_off: bool) -> Parsed<(Value, Vec<Job>)> {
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
    let cleanup = arguments.contains("--cleanup") || switch_off;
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

    let mut cases = vec![None];
    if switch_off {
        let only: Option<String> = arguments.opt_value_from_str("--without")?;
        let wanted =
            |safeguard: &&gate::Safeguard| only.as_ref().is_none_or(|name| name == safeguard.name);
        cases = gate::SAFEGUARDS
            .iter()
            .filter(wanted)
            .copied()
            .map(Some)
            .collect();
        if cases.is_empty() {
            let names: Vec<_> = gate::SAFEGUARDS
                .iter()
                .map(|safeguard| safeguard.name)
                .collect();
            return Err(format!("--without takes one of {}", names.join(", ")).into());
        }
    }
    let job = |without| Job {
        run: Box::new(move || gate::check(bounds, without)),
        must_break: switch_off,
    };
    let faults = faults.map_or(json!("any"), Value::from);
    let shown = json!({
        "workers": workers, "steps": steps, "width": width, "forks": forks, "runs": runs, "faults": faults,
        "cleanup": cleanup,
    });
    Ok((shown, cases.into_iter().map(job).collect()))
}

fn contract_jobs(arguments: &mut Arguments, inject: bool) -> Parsed<(Value, Vec<Job>)> {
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

    let faults = contract::FAULTS
        .iter()
        .filter(|_| inject)
        .map(|&(_, fault)| Some(fault));
    let job = |fault: Option<_>| Job {
        run: Box::new(move || contract::check(bounds, fault)),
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
