use resumegate_model::contract::{check, Bounds, Fault};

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
