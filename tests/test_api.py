"""The public names and signatures, which may grow but never change.

After adding to them, run this file as a script to write api.txt again.
"""

import dataclasses
import inspect
from pathlib import Path

import dyad
import dyad.cli
import dyad.plot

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
        for member in sorted({own for kind in ours for own in vars(kind)} - {*fields}):
            # scikit-learn generates the set_*_request methods.
            if not member.startswith("_") and not member.endswith("_request"):
                yield from lines(f"{name}.{member}", getattr(value, member))


def surface():
    commands = dyad.cli._parser()._subparsers._group_actions[0].choices
    flags = [
        f"dyad {name}: {' '.join(sorted(parser._option_string_actions))}"
        for name, parser in commands.items()
    ]
    return [*lines("dyad", dyad), *lines("dyad.plot", dyad.plot), *flags]


def test_the_public_surface_is_as_pinned():
    assert surface() == PINNED.read_text().splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(surface()) + "\n")
