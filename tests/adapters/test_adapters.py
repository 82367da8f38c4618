"""Each adapter on its real framework, against the cases of rigs/cases.py."""

import json
from pathlib import Path

import pytest

from resumegate import Unsupported
from resumegate.adapters import require
from resumegate.adapters.tools import GuardedTools

RIGS = Path(__file__).with_name("rigs")
SUBJECTS = sorted(rig.stem.removeprefix("rig_").replace("_", "-") for rig in RIGS.glob("rig_*.py"))


@pytest.mark.parametrize("subject", SUBJECTS)
def test_no_handler_retry_or_stream_gets_past_the_adapter(run_in, tmp_path, subject):
    done = run_in(subject, RIGS / "cases.py", subject)
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads((tmp_path / "found.json").read_text())
    assert found
    assert not (failed := [f"{case}:\n{why}" for case, why in found.items() if why]), failed[0]


def test_a_real_release_without_the_hook_is_refused_at_import(run_in):
    done = run_in("pydantic-ai==1.0.0", "-c", "import resumegate.adapters.pydantic_ai")
    assert "Unsupported: resumegate cannot guard these tools: pydantic-ai-slim 1.0.0 lacks" in (
        done.stderr
    )


def test_a_hook_that_would_never_be_called_is_refused():
    with pytest.raises(Unsupported, match="absent is not installed"), require("absent", "1") as has:
        has(object, "wrap_tool")


@pytest.mark.parametrize(
    ("tools", "options", "said"),
    [
        ("refund", {}, "a list of names"),
        ([], {}, "nothing to guard"),
        (["refund"], {"idempotent": True}, "a list of names"),
        (["refund"], {"idempotent": ["refnud"]}, "'refnud' has an option"),
        (["refund"], {"no_effect": ["CardDeclined"]}, "classes of errors"),
    ],
)
def test_bad_options_name_their_cause(tools, options, said):
    with pytest.raises((TypeError, ValueError), match=said):
        GuardedTools(None, tools, **options)
