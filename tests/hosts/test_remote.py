import ast
import sys
from pathlib import Path

from resumebench.hosts import host, remote


def test_far_side_code_imports_only_itself_and_the_standard_library():
    """import-linter knows the packages that we forbid by name; this catches any other."""
    imported = set()
    for path in [*Path(remote.__file__).parent.rglob("*.py"), Path(host.__file__)]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module)
    foreign = {name for name in imported if name.split(".")[0] not in sys.stdlib_module_names}
    assert {name for name in foreign if not name.startswith(remote.__name__)} == {host.__name__}
