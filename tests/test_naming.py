"""The naming rules that no linter checks."""

import ast
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = sorted(ROOT.glob("src/dyad/**/*.py"))


def nodes(paths):
    """Yield each syntax node of some files, with its place."""
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            yield f"{path.relative_to(ROOT)}:{getattr(node, 'lineno', 1)}", node


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def test_nothing_is_called_own():
    folders = "src", "tests", "bench", "examples"
    paths = [path for folder in folders for path in (ROOT / folder).rglob("*.py")]
    fields = "id", "arg", "attr", "name", "asname"
    places = [
        place
        for place, node in nodes(paths)
        if any(getattr(node, field, None) == "own" for field in fields)
    ]
    assert not places


def test_no_module_starts_with_an_underscore():
    assert not [path for path in PACKAGE if is_private(path.stem)]


def test_no_module_imports_a_private_name_of_another():
    imported = [
        f"{place} {alias.name}"
        for place, node in nodes(PACKAGE)
        if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith("dyad"))
        for alias in node.names
        if is_private(alias.name) and alias.name != "_utils"
    ]
    assert not imported
