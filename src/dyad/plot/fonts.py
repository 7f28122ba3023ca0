"""Names in any script, at a length that leaves room for the picture."""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any
from unicodedata import east_asian_width

from matplotlib import font_manager, rcParams

from dyad._utils.messages import warn
from dyad.display.cells import printable
from dyad.plot.style import LITERAL

_WIDEST = 40  # in Latin letters


def text_width(text: str) -> int:
    """Return a text's width in Latin letters; a Chinese one is as wide as two."""
    return sum(1 + (east_asian_width(letter) in "WF") for letter in text)


def shortened(name: Any) -> str:
    """Return a name on one line. A long one loses its middle, since versions differ at the end."""
    text = printable(name)
    if text_width(text) <= _WIDEST:
        return text
    head, tail = (
        sum(width < _WIDEST / 2 for width in accumulate(map(text_width, letters)))
        for letters in (text, text[::-1])
    )
    return f"{text[:head]}…{text[-tail:]}"


def font_families(texts: Iterable[str]) -> list[str]:
    """Return the usual font families, and then installed ones with the letters that they lack.

    Letters that no font has get one warning. Matplotlib would give one for each, unless its font
    of last resort, which has a box for every letter, is asked for by name.
    """
    families = list(rcParams["font.family"])
    usual = font_manager.findfont(font_manager.FontProperties())
    lacking = _lacking(usual, set("".join(texts)) - {"\n"})
    fonts = sorted(font_manager.fontManager.ttflist, key=lambda f: ("Sans" not in f.name, f.name))
    for font in fonts:
        if not lacking:
            break
        if (font.style, font.weight) == ("normal", 400) and "Resort" not in font.name:
            still = _lacking(font.fname, lacking)
            if still != lacking:
                families.append(font.name)
            lacking = still
    if lacking:
        warn(
            "matplotlib knows no font for some letters of the names, so the picture has boxes for "
            "them; install one, such as Noto Sans, and clear matplotlib's cache",
            UserWarning,
        )
        families += [font.name for font in fonts if "Resort" in font.name][:1]
    return families


def as_written(texts: Iterable[str]) -> dict[str, Any]:
    """Return the style of texts from the data: no markup, and fonts that have their letters."""
    return {"fontfamily": font_families(texts), **LITERAL}


def _lacking(path: str, letters: set[str]) -> set[str]:
    try:
        font = font_manager.get_font(path)
    except (OSError, RuntimeError):  # matplotlib's list of fonts may be out of date
        return letters
    return {letter for letter in letters if not font.get_char_index(ord(letter))}
