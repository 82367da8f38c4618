"""The parts of a check that need no workflow: its checker, its options and its exports."""

import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

from resumebench.analysis.history import Call, Emission, State, TrialHistory
from resumebench.analysis.kinds.check import exports
from resumebench.analysis.kinds.check.rows import ARM
from resumebench.analysis.measures import Site
from resumebench.analysis.rules.table import judge
from resumebench.analysis.run import Manifest, Run
from resumebench.analysis.sites import calls_per_site, dues_of
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput
from resumebench.orchestrator.plan.check import scenario_of
from resumebench.orchestrator.programs.options import Options, with_kept

SITE = Site("charge", "pay")
WHO = {"run": "r", "worker": "w", "host": "h"}


def trial_of(items, due):
    where = {"node": "pay", "arguments": ""}
    emissions = [Emission(step="charge", item=i, answer=where, at_ns=0, **WHO) for i in items]
    look = {"method": "inspect", "status": "ok", "state": State(status="finished")}
    calls = [Call(id=0, began_ns=0, ended_ns=0, **look, **WHO)]
    dues = dues_of("r", {SITE: due})
    return TrialHistory(cell=0, rep=0, runs=["r"], dues=dues, calls=calls, emissions=emissions)


@given(st.lists(st.sampled_from("abcde")), st.integers(1, 4))
def test_only_the_due_number_of_distinct_calls_is_once(items, due):
    repeated = len(items) > due or len(set(items)) < len(items)
    expected = "duplicated" if repeated else "lost" if len(items) < due else "once"
    assert judge(trial_of(items, due)).outcome == expected


def test_a_plain_run_is_due_each_item_once():
    assert calls_per_site(trial_of("aba", 0)) == {SITE: 2}


@given(st.text(min_size=1).map(lambda text: f"<b>|`]]>{text}"))
def test_the_users_text_stays_text(text):
    keys = dict.fromkeys(ARM, "none") | {"probe": f"kill: {text}", "target": text}
    manifest = Manifest(name="x", kind="check", reps=1, seed=0, scenario={}, cells=[keys])
    summary = summarize(Run(manifest, (TrialHistory(cell=0, rep=0, void=text),)))
    parsed = ElementTree.fromstring(exports.junit(summary, Path()).encode())
    assert parsed.find(".//error").get("message").startswith("<b>|`]]>")
    assert r"\<b\>\|\`\]\]\>" in exports.markdown(summary, Path())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "app.py").touch()
    return tmp_path


def test_the_command_line_overrides_what_is_kept(project):
    (project / "langgraph.json").write_text('\ufeff{"graphs": {"a": "./app.py:graph"}}')
    (project / "pyproject.toml").write_text(
        '[tool.resumebench]\ninput = { n = 1 }\nanswer = [true, "yes"]\neffect = "pay:charge"\n'
        'set = { gate = "resumegate", racers = 3 }\n'
    )
    (cell,) = scenario_of(with_kept(Options(input=["[2]"], set={"racers": 5}))).cells
    described = cell.program.description
    assert (described.target, cell.gate, cell.racers) == ("app.py:graph", "resumegate", 5)
    assert (described.input, described.answers) == ([2], [True, "yes"])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"input": ["{'a': 1}"]}, "--input is not valid JSON"),
        ({"answer": ["yes"]}, "--answer is not valid JSON"),
        ({"input": ["[" * 100_000]}, "not valid JSON"),
        ({"effect": ["payments.charge"]}, "write MODULE:FUNCTION"),
        ({"effect": ["p:charge"], "returns": ["chrage=1"]}, 'Did you mean "charge"'),
        ({"target": "gone.py:graph"}, "no such file"),
        ({"target": "app.py"}, "FILE.py:NAME"),
        ({"set": {"racer": 3}}, 'Did you mean "racers"'),
    ],
)
def test_bad_options_name_their_cause(project, options, said):
    with pytest.raises(BadInput, match=said):
        scenario_of(Options(**{"target": "app.py:graph", **options}))


def test_kept_paths_count_from_their_file(project):
    (project / "sub").mkdir()
    (project / "sub" / "pyproject.toml").write_text(
        '[tool.resumebench]\ninput = "@in.json"\neffects = ["pay.py:charge", "bank:wire"]\n'
        'returns = ["charge=1", "text"]\njunit = "out.xml"\nset = ["racers=3"]\n'
    )
    kept = with_kept(Options(target="sub/app.py:graph"))
    assert (kept.input, kept.junit) == ([f"@{project}/sub/in.json"], "sub/out.xml")
    assert kept.effect == ["sub/pay.py:charge", "bank:wire"]
    assert (kept.returns, kept.set) == (["charge=1", '"text"'], {"racers": 3})


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("key = 5", '"key" must be of type string, not 5'),
        ("effect = [1]", '"effect" must be of type string'),
        ('set = "gate"', '"set" must be of type dictionary'),
        ("efect = 1", 'Did you mean "effect"'),
    ],
)
def test_a_bad_kept_option_names_its_file_and_key(project, line, said):
    (project / "pyproject.toml").write_text(f"[tool.resumebench]\n{line}")
    with pytest.raises(BadInput, match=f"pyproject.toml.*{said}"):
        with_kept(Options())


def test_the_marker_is_harmless_in_production():
    code = (
        "import sys, resumebench; assert resumebench.effect('pay', key='k') is False; "
        "assert not [name for name in sys.modules if name.startswith('resumebench.')]"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
