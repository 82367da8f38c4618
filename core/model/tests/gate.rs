//! The three models of the gate, with every safeguard on and with each one off.

use resumegate_model::safeguards::{Search, ALL};
use resumegate_model::{approvals, gate, payments};

const ONE_QUESTION: gate::Bounds = gate::Bounds {
    workers: 2,
    steps: 1,
    forks: 0,
    cleanup: true,
    ..gate::Bounds::SMALL
};

fn assert_sound(search: Search) {
    let report = search.run(None);
    println!("{search:?}\n{report}");
    assert!(report.is_sound());
}

#[test]
fn three_workers() {
    assert_sound(Search::Races(gate::Bounds {
        steps: 1,
        forks: 0,
        ..gate::Bounds::SMALL
    }));
}

#[test]
fn two_questions_and_a_fork() {
    assert_sound(Search::Races(gate::Bounds {
        workers: 2,
        ..gate::Bounds::SMALL
    }));
}

#[test]
fn any_number_of_faults() {
    assert_sound(Search::Races(gate::Bounds {
        faults: None,
        ..ONE_QUESTION
    }));
}

#[test]
fn parallel_questions() {
    assert_sound(Search::Races(gate::Bounds {
        width: 2,
        ..ONE_QUESTION
    }));
}

#[test]
fn new_input_on_a_used_thread() {
    assert_sound(Search::Races(gate::Bounds {
        runs: 2,
        ..ONE_QUESTION
    }));
}

#[test]
fn parallel_payments_of_one_name() {
    assert_sound(Search::Payments(payments::Bounds {
        width: 2,
        deploys: false,
        renames: false,
        details_only: true,
    }));
}

#[test]
fn two_approvals_of_idempotent_calls() {
    assert_sound(Search::Approvals(approvals::Bounds {
        idempotent: true,
        ..approvals::Bounds::SMALL
    }));
}

/// The control for the next test: its bounds alone break nothing.
#[test]
fn the_searches_that_show_the_safeguards_are_sound() {
    let mut searches = Vec::from_iter(ALL.iter().map(|safeguard| safeguard.shown_by));
    searches.dedup();
    searches.into_iter().for_each(assert_sound);
}

#[test]
fn each_safeguard_is_needed() {
    for safeguard in ALL {
        let (report, harm) = (safeguard.search_without(), prevented_by(safeguard.name));
        println!("{report}");
        assert!(
            report.violated().contains(&harm),
            "{} did not break {harm}",
            report.title
        );
    }
}

fn prevented_by(safeguard: &str) -> &str {
    match safeguard {
        "exclusive_lease" | "compare_and_swap" => "live_lease_is_kept",
        "lease_expiry" | "redeliver" | "insert_checks_log" => "can_finish",
        "fence" | "fenced_release" | "prune_keeps_row" => "no_stale_write",
        "consume_once" => "consume_once",
        "same_answer" | "require_ticket" | "breakpoint_ticket" => "answer_is_the_senders",
        "hold_unsafe_task" | "hold_open_intent" => "no_silent_repeat",
        "replay_receipt" => "no_receipted_repeat",
        "fork_once" | "keys_per_branch" => "fork_determinism",
        "prune_only_ended" => "pruned_means_unneeded",

        "keep_lost_reply" | "block_other_keys" | "block_after_doubt" | "hold_twin" => {
            "paid_at_most_once"
        }
        "finish_calls_first" | "safe_as_it_ran" | "same_code" | "key_expires" => {
            "paid_at_most_once"
        }
        "keys_survive_errors" | "keys_survive_retries" | "keys_survive_deploys" => {
            "paid_at_most_once"
        }
        "changed_call_fails_task" | "hold_renamed_call" => "paid_at_most_once",
        "same_details" => "paid_means_paid",
        "withdraw_only_unused" => "withdrawn_means_unused",
        "finish_answer_first" | "stored_tasks" => "answer_is_carried_out",
        "prune_spares_open_calls" => "a_doubt_keeps_its_details",

        "known_question" => "answer_has_a_question",
        "permit_needs_yes" | "permit_binds_details" | "permit_ends_with_block" => {
            "every_effect_has_its_yes"
        }
        "resend_only" | "give_back" | "expiry_keeps_question" => "every_effect_has_its_yes",
        "permit_once" | "permit_stays_spent" => "one_effect_for_a_yes",
        "list_unused_permit" | "new_yes_needs_new_call" => "no_yes_is_lost",
        "calls_follow_permits" => "taken_back_means_unused",
        "unsaved_is_unseen" | "cancel_leaves_unseen" | "hold_repeated_question" => {
            "no_blind_repeat"
        }
        "retry_is_no_comparison" | "twin_bumps_revision" => "no_blind_repeat",
        other => panic!("say what {other} prevents"),
    }
}
