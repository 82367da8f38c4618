"""import-linter finds cycles between siblings. This also counts a package's own `__init__`, and
what is imported only for type checkers."""

import grimp


def test_no_two_files_import_each_other():
    graph = grimp.build_graph("resumebench", cache_dir=None)
    imports = {(a, b) for a in graph.modules for b in graph.find_modules_directly_imported_by(a)}
    assert len(imports) > 1000
    assert {(a, b) for a, b in imports if a < b and (b, a) in imports} == set()
