use std::process::{Command, Output};

use serde_json::{json, Value};

fn run(line: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_model-check"));
    command.args(line.split(' ')).output().unwrap()
}

#[test]
fn json_holds_the_fault_matrix() {
    let output = run("faults --json");
    assert!(output.status.success());
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(result["checks"].as_array().unwrap().len(), 7);
    assert_eq!(result["checks"][0]["violated"], json!([]));
    assert_eq!(result["checks"][2]["violated"], json!(["FD"]));
}

#[test]
fn a_fault_that_the_bounds_hide_fails_the_command() {
    assert_eq!(run("faults --crashes 0").status.code(), Some(1));
}

#[test]
fn bad_arguments_are_named() {
    for (line, cause) in [
        ("gate --workers 7", "workers is 7"),
        ("payments --width 3", "width is 3"),
        ("gate --width 2 --breakpoints", "width is 2"),
        ("approvals --questions 4", "questions is 4"),
        ("gate --faults many", "--faults takes a number"),
        ("gate --tasks 3", "does not take \"--tasks\""),
        ("safeguards --without fense", "--without takes one of"),
    ] {
        let output = run(line);
        assert_eq!(output.status.code(), Some(2));
        assert!(
            String::from_utf8_lossy(&output.stderr).contains(cause),
            "{line}"
        );
    }
}
