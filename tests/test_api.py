"""The public names and signatures, which may grow but never change.

After adding to them, run this file as a script to write api.txt again.
"""

import dataclasses
import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import stored
from sklearn.base import clone

import dyad
import dyad.cli
import dyad.plot
import dyad.torch

PINNED = Path(__file__).with_name("api.txt")


def signature(function):
    bare = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    return str(inspect.Signature([p for p in bare if p.name not in ("self", "cls")]))


def lines(name, value):
    if inspect.ismodule(value):
        for member in sorted(value.__all__):
            yield from lines(f"{name}.{member}", getattr(value, member))
    elif not inspect.isclass(value):
        yield name + (signature(value) if callable(value) else "")
    elif issubclass(value, Warning):
        yield f"{name}: {value.__base__.__name__}"
    else:
        yield name + signature(value)
        ours = [kind for kind in value.__mro__ if kind.__module__.startswith("dyad")]
        fields = (
            {f.name for f in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else ()
        )
        for member in sorted({attribute for kind in ours for attribute in vars(kind)} - {*fields}):
            # scikit-learn generates the set_*_request methods.
            if not member.startswith("_") and not member.endswith("_request"):
                yield from lines(f"{name}.{member}", getattr(value, member))


def kind_of(value):
    if isinstance(value, np.ndarray):
        return f"{value.ndim}-d array"
    return type(value.item() if isinstance(value, np.generic) else value).__name__


def attributes(name, result):
    public = sorted(key for key in vars(result) if not key.startswith("_"))
    if hasattr(result, "get_params"):
        public = [key for key in public if key.endswith("_")]
    return [f"{name}.{key}: {kind_of(getattr(result, key))}" for key in public]


def fitted_attributes():
    for model in *stored.MODELS, *stored.SINCE_3:
        package = "dyad" if type(model).__name__ in dyad.__all__ else "dyad.baselines"
        yield from attributes(f"{package}.{type(model).__name__}()", stored.fitted(clone(model)))
    deep = dyad.torch.DeepPL(schedule="cosine", max_iter=1)
    yield from attributes("dyad.torch.DeepPL()", deep.fit(np.eye(4), [0, 0, 1, 1]))
    named = pd.DataFrame(np.eye(4), columns=list("abcd"))
    model = dyad.SiDRa(max_steps=1).fit(named, [0, 0, 1, 1])
    yield from (line for line in attributes("dyad.SiDRa()", model) if "names" in line)
    yield from attributes("dyad.smacof()", dyad.smacof(1 - np.eye(3)))


def surface():
    commands = dyad.cli._parser()._subparsers._group_actions[0].choices
    flags = [
        f"dyad {name}: {' '.join(sorted(parser._option_string_actions))}"
        for name, parser in commands.items()
    ]
    names = [
        line for module in (dyad, dyad.plot, dyad.torch) for line in lines(module.__name__, module)
    ]
    return [*names, *flags, *fitted_attributes()]


@pytest.mark.filterwarnings("ignore:the deviation of .* cannot be told from zero")
def test_the_public_surface_is_as_pinned():
    assert surface() == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
