"""Kills and faults on every kind of host."""

SHORT = {"workflow": "approval", "backend": "postgres", "lease_s": 0.3}


def test_a_forced_kill_has_one_outcome(measure, hosts):
    keys = {"point": "before put 2", "order": "behind", "reps": 10}
    summary = measure({"hosts": hosts}, kind="kill", **SHORT, **keys)
    assert [cell["outcomes"] for cell in summary["cells"]] == [{"once": 10}, {"duplicated": 10}]
    for trial in summary["run"].history:
        assert trial.calls[0].host != trial.calls_as("witness")[0].host


def test_a_container_is_cut_off_and_killed(measure, docker_hosts):
    keys = {"gate": "resumegate", "sink": "idempotent", "fault": ["partition", "container_kill"]}
    summary = measure({"hosts": docker_hosts}, kind="fault", **SHORT, **keys, reps=1)
    assert [cell["outcomes"] for cell in summary["cells"]] == [{"once": 1}] * 3
    killed = summary["cells"][-1]
    assert (killed["fault"], killed["attempts"]["pay"]) == ("container_kill", 2)
