use resumegate_model::gate::{check, Bounds};
use resumegate_model::safeguards::OF_RACES;

const ONE_QUESTION: Bounds = Bounds {
    workers: 2,
    steps: 1,
    forks: 0,
    cleanup: true,
    ..Bounds::SMALL
};

fn assert_sound(bounds: Bounds) {
    let report = check(bounds, None);
    println!("{bounds:?}\n{report}");
    assert!(report.is_sound());
}

#[test]
fn three_workers() {
    assert_sound(Bounds {
        steps: 1,
        forks: 0,
        ..Bounds::SMALL
    });
}

#[test]
fn two_questions_and_a_fork() {
    assert_sound(Bounds {
        workers: 2,
        ..Bounds::SMALL
    });
}

#[test]
fn any_number_of_faults() {
    assert_sound(Bounds {
        faults: None,
        ..ONE_QUESTION
    });
}

#[test]
fn parallel_questions() {
    assert_sound(Bounds {
        width: 2,
        ..ONE_QUESTION
    });
}

#[test]
fn new_input_on_a_used_thread() {
    assert_sound(Bounds {
        runs: 2,
        ..ONE_QUESTION
    });
}

#[test]
fn each_safeguard_is_needed() {
    let bounds = Bounds {
        forks: 1,
        ..ONE_QUESTION
    };
    // The control: these bounds alone break nothing.
    assert_sound(bounds);
    for safeguard in OF_RACES {
        let harm = match safeguard.name {
            "exclusive_lease" | "compare_and_swap" => "live_lease_is_kept",
            "lease_expiry" | "redeliver" => "can_finish",
            "fence" | "fenced_release" | "prune_keeps_row" => "no_stale_write",
            "consume_once" | "prune_only_ended" => "consume_once",
            "same_answer" | "require_ticket" => "answer_is_the_senders",
            "hold_unsafe_task" | "hold_open_intent" => "no_silent_repeat",
            "replay_receipt" => "no_receipted_repeat",
            "fork_once" | "keys_per_branch" => "fork_determinism",
            other => panic!("say what {other} prevents"),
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
