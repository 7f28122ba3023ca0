"""Every public name has a complete numpydoc docstring, and every example prints what it shows.

An example imports what it uses, and runs in an empty folder.
"""

import doctest
import functools
import inspect

import matplotlib.pyplot as plt
import pandas as pd
import pytest
from numpydoc.docscrape import get_doc_object
from numpydoc.validate import Validator, validate

import dyad
import dyad.plot
import dyad.torch

# numpydoc's checks of content. Those of layout are ruff's job, and See Also is optional.
CHECKS = {
    "GL06",  # an unknown section
    "GL07",  # sections out of order
    "GL08",  # no docstring
    "SS01",  # no summary
    "PR01",  # an argument is not documented
    "PR02",  # what is documented is no argument
    "PR07",  # an argument has no description
    "PR10",  # no space before the colon, so that the type is read as part of the name
    "RT01",  # no Returns
    "RT03",  # a returned value has no description
    "YD01",  # no Yields
    "EX01",  # no example
}


def members(name, value):
    """Yield a public object and those within it, as (name, object, checks)."""
    if inspect.ismodule(value):
        yield name, value, {"GL08"}
        for member in value.__all__:
            yield from members(f"{name}.{member}", getattr(value, member))
    elif inspect.isclass(value):
        yield name, value, {"GL08"} if issubclass(value, Warning) else CHECKS
        ours = [kind for kind in value.__mro__ if kind.__module__.startswith("dyad")]
        for member in sorted({attribute for kind in ours for attribute in vars(kind)}):
            # scikit-learn generates the set_*_request methods.
            if member.startswith("_") or member.endswith("_request"):
                continue
            found = getattr(value, member)
            if isinstance(found, property | functools.cached_property):
                yield f"{name}.{member}", found, {"GL08"}
            elif inspect.isroutine(found):  # the example of its class may stand for its own
                yield f"{name}.{member}", inspect.unwrap(found), CHECKS - {"EX01"}
    elif callable(value):
        yield name, value, CHECKS


def public():
    """Return each public object once: an inherited method goes by the first name that it has."""
    found = {}
    for module in dyad, dyad.plot, dyad.torch:
        for name, value, checks in members(module.__name__, module):
            found.setdefault(getattr(value, "__func__", value), (name, value, checks))
    return list(found.values())


PUBLIC = public()
EXAMPLES = {name: text for name, value, _ in PUBLIC if ">>>" in (text := value.__doc__ or "")}


class Inheriting(Validator):
    """Lets a method without a docstring keep that of the one it overrides, as Sphinx does."""

    def __init__(self, obj_name):
        super().__init__(get_doc_object(obj_name))
        self.raw_doc = inspect.getdoc(self.obj) or ""


@pytest.mark.parametrize(("name", "value", "checks"), PUBLIC, ids=[name for name, *_ in PUBLIC])
def test_the_docstring_is_complete(name, value, checks):
    if checks == {"GL08"}:
        assert inspect.getdoc(value)
        return
    errors = validate(value, validator_cls=Inheriting)["errors"]
    assert [message for code, message in errors if code in checks] == []
    assert "EX01" not in checks or name in EXAMPLES, "the example needs >>> prompts, to be run"


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_example_prints_what_is_shown(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], {}, name, None, None)
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    report = []
    # pandas would otherwise fit its tables to the terminal.
    with pd.option_context("display.width", 100, "display.max_columns", 20):
        failed, _ = runner.run(example, out=report.append)
    plt.close("all")
    if failed:
        pytest.fail("".join(report), pytrace=False)
