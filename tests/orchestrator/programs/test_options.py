"""How typed options meet those of the project, and those of a recorded run."""

import json
from pathlib import Path

import pytest

import resumebench
from resumebench.errors import BadInput
from resumebench.orchestrator.programs import sealing
from resumebench.orchestrator.programs.options import Options, describe, with_kept
from resumebench.orchestrator.programs.restoring import restore, to_type_again
from resumebench.orchestrator.programs.table import described_today
from resumebench.orchestrator.run.accepting import accepted_for, name_of

KEPT = """\
[tool.resumebench]
target = "app.py:graph"
inputs = [{ order = "A-1041" }, { order = "B-2052" }]
answer = ["ship it", true]
effect = ["bank:pay", "bank:mail"]
stub = "crm:find"
always = "mail"
fires = { pay = 2 }
returns = ["pay=fakes:receipt", "mail=1"]
key = { pay = "ref" }
raises = "OSError"
waive = "audit"
allow_host = "db.test"
allow_write = "cache"
env = { BANK = "{receiver}", REGION = "somewhere far" }
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sealing, "_SALT", "0" * 16)  # two short digests may agree by chance
    Path("app.py").touch()
    Path("pyproject.toml").write_text(KEPT)


def described(**typed):
    return describe(with_kept(Options(**typed)))


def test_options_add_to_the_projects_lists():
    found = described(
        effect=["bank:wire", "bank.py:pay"],
        stub=["crm:list", "bank.py:mail"],
        always=["wire"],
        fires=["wire=0"],
        returns=["pay=7"],
        key=["id"],
        raises=["KeyError"],
        waive=["log"],
        allow_host=["mq.test"],
        allow_write=["more"],
        env=["REGION=here"],
    )
    assert list(found.effects.values()) == ["bank:pay", "bank:mail", "bank:wire"]
    assert (list(found.stubs), found.always) == (["find", "list"], ["mail", "wire"])
    assert (found.fires, found.key, found.effect_keys) == (
        {"pay": 2, "wire": 0},
        "id",
        {"pay": "ref"},
    )
    assert (found.returns, found.factories) == ({"mail": 1, "pay": 7}, {})
    assert (len(found.raises), found.waived) == (2, ["audit", "log"])
    assert found.allow_hosts == ["db.test", "mq.test"]
    assert [Path(path).name for path in found.allow_writes] == ["cache", "more"]
    assert found.env == {"BANK": "{receiver}", "REGION": "here"}


def test_inputs_and_answers_are_replaced():
    found = described(input=["1"], answer=["2"])
    assert (found.input, found.more_inputs, found.answers) == (1, [], [2])


@pytest.mark.parametrize(("kept", "typed"), [("offline", "unconfined"), ("unconfined", "offline")])
def test_the_typed_one_of_two_opposites_wins(kept, typed):
    Path("pyproject.toml").write_text(f"{KEPT}{kept} = true")
    assert described(**{typed: True}).unconfined == (typed == "unconfined")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ('allow-program = ["git"]', "allow_program is gone.*Remove it"),
        ('effects = ["bank:wire"]', '"effect" and "effects" are the same key'),
    ],
)
def test_a_key_that_would_be_lost_is_refused(line, said):
    Path("pyproject.toml").write_text(KEPT + line)
    with pytest.raises(BadInput, match=said):
        described()


def test_allow_program_names_its_upgrade_step(cli):
    done = cli("check", "--allow-program", "git")
    assert (done.returncode, "give --allow-host and --allow-write" in done.stderr) == (2, True)
    with pytest.raises(BadInput, match="allow_program is gone"):
        resumebench.check(allow_programs=["git"])


def test_an_effect_is_not_named_after_a_token():
    with pytest.raises(BadInput, match=r'"POST /.*\*/send" has a secret.*Write \*'):
        described(effect=["POST /botA1b2C3d4E5f6/send"], env=["BOT_TOKEN=A1b2C3d4E5f6"])


def replayed(keys, **typed):
    today = described_today(keys, Options(**typed))
    found = restore(keys, today, Options(**typed))
    keys = {key: value for key, value in found.keys.items() if key != "subject"}
    return found, None if found.missing else today.with_keys(keys)


def test_a_replay_takes_the_values_from_the_project():
    keys = sealing.sealed_keys((before := described()).as_keys())
    assert not any(value in json.dumps(keys) for value in ("A-1041", "B-2052", "ship", "far"))
    found, after = replayed(keys)
    assert (found.missing, found.differing, found.withheld, after) == ([], [], [], before)
    assert not list(to_type_again(Options(), before))


def test_a_replay_names_the_typed_values_that_it_lacks_or_that_differ():
    typed = {"config": '{"k": "made up"}', "env": ["TOKEN=made-up-token", "DEBUG=1"]}
    typed |= {"effect": ["bank:wire"], "returns": ['wire="receipt"'], "reject": ['"no"']}
    keys = sealing.sealed_keys((before := described(**typed)).as_keys())
    assert list(to_type_again(Options(**typed), before)) == ["--config", "--env TOKEN", "--returns"]
    assert replayed(keys)[0].missing == ["--config", "--env TOKEN", "--returns wire"]

    again = {"config": typed["config"], "env": typed["env"][:1], "returns": typed["returns"]}
    found, after = replayed(keys, **again)
    assert (found.missing, found.differing, after) == ([], [], before)

    Path("pyproject.toml").write_text(KEPT.replace("A-1041", "A-1042"))
    found, after = replayed(keys, **again | {"env": ["TOKEN=another-token"]})
    assert (found.differing, after.env["TOKEN"]) == (["--input", "--env TOKEN"], "another-token")


def test_a_replay_is_allowed_nothing_by_its_run_folder(monkeypatch):
    keys = described(unconfined=True, allow_host=["far.test"], allow_write=["/"]).as_keys()
    monkeypatch.setenv("OF_THE_SHELL", "made-up-token")
    keys["env"] = '{"OF_THE_SHELL": null}'
    Path("pyproject.toml").write_text(KEPT + "unconfined = true")
    found, after = replayed(keys)
    assert found.withheld == ["--unconfined", "--allow-host", "--allow-write"]
    assert (after.unconfined, after.allow_hosts) == (False, ["db.test"])
    assert (after.allow_writes, after.env) == ([str(Path.cwd() / "cache")], {"OF_THE_SHELL": "***"})
    assert replayed(keys, unconfined=True)[1].unconfined


def test_the_targets_of_a_project_share_a_file_of_accepted_findings(monkeypatch):
    Path("shop").mkdir()
    Path("shop/service.toml").touch()
    Path("pyproject.toml").write_text(KEPT + 'accept = "accepted.toml"')
    names = ["app.py:graph: pay: raced", "shop/service.toml: POST /a: raced", "gone.py: pay: lost"]
    Path("accepted.toml").write_text("".join(f'"{name}" = "why"\n' for name in names))
    assert list(accepted_for("app.py:graph", "")) == [names[0], names[2]]
    monkeypatch.chdir("shop")
    assert name_of("service.toml") == "shop/service.toml"
    assert list(accepted_for("service.toml", "")) == names[1:]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('"app.py:graph: pay: raced" = " "', "has no reason"),
        ('"app.py:graph: pay: raced" = true', "is no accepted finding"),
        ('[[accept]]\nrule = "raced"', "one looks like this"),
        ("app.py:graph: pay: raced", "not valid TOML"),
    ],
)
def test_a_bad_file_of_accepted_findings_says_what_is_wrong(text, said):
    Path("accepted.toml").write_text(text)
    with pytest.raises(BadInput, match=f"accepted.toml.*{said}"):
        accepted_for("app.py:graph", "accepted.toml")
