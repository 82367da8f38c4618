use resumegate_model::contract::{check, check_in_full, Bounds, Fault};

#[test]
fn the_contract_holds_without_faults() {
    let report = check(Bounds::SMALL, None);
    assert!(
        report.violated().is_empty() && report.not_reached().is_empty(),
        "{report}"
    );
}

#[test]
fn each_fault_breaks_what_the_paper_found_and_no_more() {
    let paper: [(Fault, &[&str]); 6] = [
        (Fault::ReplayOnRecovery, &["PC", "EO", "CO"]),
        (Fault::IgnoreForkAnswer, &["FD"]),
        (Fault::StoreInvalid, &["CV"]),
        (Fault::NondeterministicRecovery, &["PC", "EO", "CO", "RD"]),
        (Fault::ConsumeTwice, &["EO", "CO"]),
        (Fault::ReplayPrefix, &["PC", "EO"]),
    ];
    for (fault, broken) in paper {
        let report = check(Bounds::SMALL, Some(fault));
        assert_eq!(report.violated(), broken, "{report}");
    }
}

#[test]
fn each_companion_breaks_what_the_paper_found_and_no_more() {
    let racer = |idempotent| Some(Fault::SecondRacer { idempotent });
    let paper: [(Option<Fault>, &[&str]); 5] = [
        (None, &[]),
        (racer(false), &["EO", "CO-c", "CO-e"]),
        (racer(true), &["CO-c"]),
        (Some(Fault::RebuildState), &["PC"]),
        (Some(Fault::ParkInMemory), &["liveness"]),
    ];
    for (fault, broken) in paper {
        let report = check_in_full(Bounds::SMALL, fault);
        assert_eq!(report.violated(), broken, "{report}");
    }
}
