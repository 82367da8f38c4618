"""The recipes of docs/recipes.md under a line `<!-- workflow: NAME -->`, in their environments."""

import re
from pathlib import Path

import pytest

from resumegate import Approvals, WrongState
from resumegate.adapters.effects import decorator

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
RECIPES = dict(re.findall(r"<!-- workflow: (.+?) -->\n```python\n(.*?)```", PAGE, re.DOTALL))
RIG = Path(__file__).with_name("rigs") / "workflow_recipe.py"


@pytest.mark.parametrize("subject", ["crewai", "llamaindex", "autogen", "langgraph"])
def test_a_recipe_refunds_once_and_holds_a_lost_reply(run_in, tmp_path, subject):
    (tmp_path / "program.py").write_text(RECIPES[subject])
    done = run_in(subject, RIG, subject, "program.py")
    assert done.returncode == 0, done.stderr[-3000:]


def test_a_real_release_without_the_hook_is_refused_at_import(run_in):
    done = run_in("llamaindex==1.3.0", "-c", "import resumegate.adapters.llamaindex")
    assert "Unsupported: resumegate cannot guard" in done.stderr and "1.3.0 lacks" in done.stderr


def test_an_effect_happens_once_in_a_run_or_once_for_each_identity(tmp_path):
    approvals, made = Approvals(tmp_path / "approvals.db"), []

    def stop(halt):
        raise halt

    def pay(order, cents=1):
        made.append(order)

    deposit = decorator(approvals, stop, name="deposit")(pay)
    refund = decorator(approvals, stop, identity=lambda args: args["order"])(pay)
    for question in ("first", "second"):  # a step runs again from its top after each
        with approvals.answer("run", question, True):
            deposit("A"), deposit(order="A", cents=1), refund("B"), refund("C"), refund("B", 2)
    with pytest.raises(WrongState, match="other details"), approvals.answer("run", "third", True):
        deposit("D")
    with pytest.raises(TypeError, match="as JSON"):
        deposit(object())
    with pytest.raises(TypeError, match="in the brackets"):
        decorator(pay, stop)
    assert made == ["A", "B", "C"]
