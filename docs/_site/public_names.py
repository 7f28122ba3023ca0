"""Checks that each name in tests/api.txt has its entry, and links the pages' mentions to it."""

import re
from pathlib import Path

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.logging import getLogger

_PINNED = (Path(__file__).parents[2] / "tests/api.txt").read_text(encoding="utf-8")
_NAMES = set(re.findall(r"(?m)^dyad(?:\.\w+)+", _PINNED))
_CLASSES = {name.rpartition(".")[2]: name for name in _NAMES if re.search(r"\.[A-Z]\w*$", name)}


def _link(app: Sphinx, doctree: nodes.document) -> None:
    """Link classes and full names; a bare word such as `leaderboard` may mean several things."""
    for code in list(doctree.findall(nodes.literal)):
        target = _CLASSES.get(code.astext(), code.astext())
        if target in _NAMES and isinstance(code.parent, nodes.paragraph):
            link = addnodes.pending_xref(refdomain="py", reftype="obj", reftarget=target)
            code.parent.replace(code, link)
            link += code


def _check(app: Sphinx, env: BuildEnvironment) -> None:
    for name in sorted(_NAMES - env.domains.python_domain.objects.keys()):
        getLogger(__name__).warning(f"the API reference lacks {name}")


def _skip(app: Sphinx, what: str, name: str, *_: object) -> bool | None:
    """Leave out the `set_*_request` methods, which scikit-learn generates."""
    return True if re.fullmatch(r"set_\w+_request", name) else None


def setup(app: Sphinx) -> dict[str, bool]:
    """Connect the three steps."""
    app.connect("autodoc-skip-member", _skip)
    app.connect("doctree-read", _link)
    app.connect("env-check-consistency", _check)
    return {"parallel_read_safe": True}
