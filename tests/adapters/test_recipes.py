"""The recipes of docs/recipes.md under a line `<!-- subject: NAME -->`, in their environments."""

import re
from pathlib import Path

import pytest

PAGE = (Path(__file__).parents[2] / "docs/recipes.md").read_text()
RECIPES = dict(re.findall(r"<!-- subject: (.+?) -->\n```python\n(.*?)```", PAGE, re.DOTALL))
RIGS = Path(__file__).with_name("rigs")
SUBJECTS = sorted(rig.stem.removeprefix("rig_").replace("_", "-") for rig in RIGS.glob("rig_*.py"))


@pytest.mark.parametrize("subject", SUBJECTS)
def test_a_recipe_refunds_once_whatever_fails(run_in, tmp_path, subject):
    (tmp_path / "program.py").write_text(RECIPES[subject])
    done = run_in(subject, RIGS / "recipe.py", subject, "program.py")
    assert done.returncode == 0, done.stderr[-3000:]
