use resumegate_model::payments::{check, Bounds};
use resumegate_model::safeguards::OF_PAYMENTS;

fn assert_sound(bounds: Bounds) {
    let report = check(bounds, None);
    println!("{bounds:?}\n{report}");
    assert!(report.is_sound());
}

#[test]
fn parallel_payments_of_one_name() {
    assert_sound(Bounds {
        width: 2,
        deploys: false,
        details_only: true,
    });
}

#[test]
fn each_safeguard_is_needed() {
    let bounds = Bounds {
        width: 1,
        deploys: true,
        details_only: false,
    };
    // The control: these bounds alone break nothing.
    assert_sound(bounds);
    for safeguard in OF_PAYMENTS {
        let harm = match safeguard.name {
            "withdraw_only_unused" => "withdrawn_means_unused",
            _ => "paid_at_most_once",
        };
        let report = check(bounds, Some(*safeguard));
        println!("{report}");
        assert!(
            report.violated().contains(&harm),
            "{} did not break {harm}",
            report.title
        );
    }
}
