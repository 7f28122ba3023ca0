"""A file's content as UTF-8, however it was compressed and encoded."""

import bz2
import gzip
import json
import lzma
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dyad._utils.memory import require_memory, total_memory
from dyad._utils.messages import refusal

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_BLOCK = 1 << 22
GROWTH = 10  # bytes of memory that a byte of text may take while it is read
IN_PIECES = "turn it into shards with dyad.convert"


def plain_name(path: Path) -> Path:
    """Return a path without the suffix of its compression."""
    return path.with_suffix("") if path.suffix.lower() in _OPENERS else path


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """Yield a file's bytes as a stream, unpacked."""
    with path.open("rb") as raw:
        try:
            yield _OPENERS.get(path.suffix.lower(), lambda file: file)(raw)
        except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
            raise ValueError(f"{path} is damaged or cut short ({error})") from None


def read_text(path: Path, encoding: str | None) -> bytes:
    """Return a whole file as `to_utf8` does, unless it is too large."""
    require_memory(GROWTH * path.stat().st_size, f"reading {path}", IN_PIECES)
    blocks, most, size = [], total_memory() / GROWTH, 0
    step = max(_BLOCK, path.stat().st_size)  # a plain file comes in one block, which needs no copy
    with opened(path) as file:
        while block := file.read(step):
            blocks.append(block)
            size += len(block)
            if size > most:
                require_memory(GROWTH * size, f"reading {path}, once unpacked,", IN_PIECES)
    text = to_utf8(b"".join(blocks), encoding, path)
    if not text or text.isspace():
        raise ValueError(f"{path} is empty")
    return text


def is_verbatim(path: Path, text: bytes) -> bool:
    """Return whether a long text is its file's content as it is, but perhaps for line ends."""
    if len(text) < _BLOCK or not path.is_file():
        return False
    with path.open("rb") as file:
        first = file.readline(_BLOCK)
    extra = text.count(b"\n") if first.endswith(b"\r\n") else 0
    return text.startswith(first.rstrip()) and path.stat().st_size == len(text) + extra


def to_utf8(raw: bytes, encoding: str | None, path: Path) -> bytes:
    """Return UTF-8 with plain line feeds. Without an encoding, what is not Unicode is Western."""
    found = encoding or json.detect_encoding(raw)
    if found != "utf-8" or not raw.isascii():
        try:
            text = raw.decode(found)
        except LookupError:
            raise ValueError(f"there is no encoding {encoding!r}") from None
        except UnicodeError as error:
            if not encoding and found == "utf-8":
                return to_utf8(raw, "cp1252", path)
            line = raw.count(b"\n", 0, getattr(error, "start", 0)) + 1
            raise refusal(
                f"{path}, line {line}: this is no {found} text; ", "pass {encoding=}, if it is text"
            ) from None
        raw = text.removeprefix("\ufeff").encode()
    raw = raw.removesuffix(b"\x1a")
    zero = raw.find(b"\0")
    if zero >= 0:
        line = raw.count(b"\n", 0, zero) + 1
        raise ValueError(f"{path}, line {line}: there is a zero byte, so this is no text")
    return raw.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in raw else raw


def numbered_lines(text: bytes, comment: str | None = None) -> list[tuple[int, str]]:
    """Return the stripped lines that hold something, each with its number."""
    lines = enumerate((line.strip() for line in text.decode().split("\n")), 1)
    return [(n, line) for n, line in lines if line and not (comment and line.startswith(comment))]
