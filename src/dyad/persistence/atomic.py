"""Writing a file or a folder so that it appears whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from dyad._utils.typing import PathLike


@contextmanager
def _beside(path: PathLike) -> Iterator[Path]:
    """Yield a scratch name, and move what was made there into place."""
    target = Path(os.path.realpath(path))
    scratch = target.with_name(f".{target.name[:40]}.{token_hex(4)}.part")
    try:
        yield scratch
        if target.exists():
            shutil.copymode(target, scratch)
        if scratch.is_dir() and target.is_dir():
            target.rmdir()
        os.replace(scratch, target)
    except OSError as error:
        if error.filename is None or str(error.filename).startswith(str(scratch)):
            raise type(error)(error.errno, error.strerror, os.fspath(path)) from None
        raise
    finally:
        with suppress(OSError):
            shutil.rmtree(scratch) if scratch.is_dir() else scratch.unlink()


@contextmanager
def new_file(path: PathLike) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path` once it is complete and on the disk."""
    if os.path.exists(path) and not os.path.isfile(path):
        raise ValueError(f"cannot write {path}: it exists, and is no plain file")
    with _beside(path) as scratch, scratch.open("xb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


@contextmanager
def new_folder(path: PathLike) -> Iterator[Path]:
    """Yield a folder that becomes `path` once it is complete."""
    if os.path.exists(path) and (not os.path.isdir(path) or os.listdir(path)):
        raise ValueError(f"cannot write {path}: it exists, and is no empty folder")
    with _beside(path) as scratch:
        scratch.mkdir()
        yield scratch
