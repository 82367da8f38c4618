"""Every recipe of docs/recipes.md, as it stands, in its framework's environment.

A recipe is a Python block under a line `<!-- subject: NAME -->`. It refunds once and is refused
once. If its subject has a rig, that supplies its `model`, and goes on to failures and sweeps.
"""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
RECIPES = re.findall(r"<!-- subject: (.+?) -->\n```python\n(.*?)```", PAGE, re.DOTALL)
RIGS = Path(__file__).with_name("rigs")


@pytest.mark.parametrize(("subject", "code"), RECIPES, ids=[subject for subject, _ in RECIPES])
def test_a_recipe_refunds_once(run_in, tmp_path, subject, code):
    (tmp_path / "program.py").write_text(code)
    expected = ["refunding 250", "refused"]
    if (RIGS / f"rig_{subject.replace('-', '_')}.py").exists():
        done = run_in(subject, RIGS / "recipe.py", subject, "program.py")
        expected += ["refunding 250", "interrupted", "refunding 250", "in_doubt"]
    else:
        done = run_in(subject, "program.py")
    assert done.returncode == 0, done.stderr[-3000:]
    assert (
        re.findall("^(?:refunding .*|refused|interrupted|in_doubt)$", done.stdout, re.M) == expected
    )
