"""The files of an ASlib scenario, from a folder or an archive. Nothing is unpacked to disk."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from dyad._utils.memory import require_memory
from dyad._utils.messages import show_some
from dyad.io.table.arff import Arff, parse_arff
from dyad.io.table.options import Options
from dyad.io.table.text import GROWTH, Decoder, read_text

RUNS, DESCRIPTION = "algorithm_runs.arff", "description.txt"
_TAR = re.compile(r"\.(tgz|tar(\.(gz|bz2|xz))?)$", re.IGNORECASE)
_READ = re.compile(
    r"description\.txt|(cv|algorithm_(runs|feature_values)|feature_(values|costs|runstatus))\.arff"
)
_DAMAGE = EOFError, OSError, RuntimeError, lzma.LZMAError, zlib.error


def is_scenario_archive(path: Path) -> bool:
    """Return whether a file is a tar archive, or a zip archive with a scenario's files."""
    if path.suffix.lower() != ".zip":
        return bool(_TAR.search(path.name))
    try:
        return {RUNS, DESCRIPTION} <= {name.name for name, _, _ in _members(path)}
    except (*_DAMAGE, zipfile.BadZipFile):  # the reader of tables says what is wrong
        return False


class ScenarioFiles:
    """A scenario's files, by their names."""

    def __init__(self, path: Path, options: Options) -> None:
        self.name = re.sub(r"(?i)\.zip$", "", _TAR.sub("", path.absolute().name))
        self._options = options
        self._contents: dict[str, bytes] | None
        self._folder, self._contents = (path, None) if path.is_dir() else _unpacked(path)

    def __contains__(self, name: str) -> bool:
        return self.path(name).exists() if self._contents is None else name in self._contents

    def path(self, name: str) -> Path:
        """Return what messages call a file."""
        return self._folder / name

    def text(self, name: str) -> bytes:
        """Return a file as UTF-8."""
        if self._contents is None:
            return read_text(self.path(name), self._options.encoding)
        if not self._contents.get(name):
            raise ValueError(f"{self.path(name)} is {'empty' if name in self else 'missing'}")
        return Decoder(self.path(name), self._options.encoding).to_utf8(self._contents[name])

    def arff(self, name: str) -> Arff:
        """Return a file's table."""
        return parse_arff(self.path(name), self.text(name), self._options)


def _members(path: Path) -> Iterator[tuple[PurePosixPath, int, Callable[[], Any]]]:
    """Yield the name, the size and the opener of each plain file in an archive."""
    if path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as zipped:
            for info in zipped.infolist():
                name = PurePosixPath(info.filename.replace("\\", "/"))
                yield name, info.file_size, partial(zipped.open, info)
    else:
        with tarfile.open(path) as tar:
            for member in filter(tarfile.TarInfo.isfile, tar):
                yield PurePosixPath(member.name), member.size, partial(tar.extractfile, member)


def _unpacked(path: Path) -> tuple[Path, dict[str, bytes]]:
    """Return the place of an archive's one scenario, and the files there that are ever read."""
    contents, total = {}, 0
    try:
        for name, size, opener in _members(path):
            if _READ.fullmatch(name.name):
                total += size
                require_memory(GROWTH * total, f"reading {path}", "pack one scenario alone")
                with opener() as file:
                    contents[name] = file.read()
    except (*_DAMAGE, tarfile.TarError, zipfile.BadZipFile) as error:
        cause = str(error).partition("\n")[0].rstrip(":")
        raise ValueError(f"{path} is no tar or zip archive, or is damaged ({cause})") from None
    folders = [name.parent for name in contents if name.name == RUNS]
    if not folders:
        raise ValueError(f"{path} holds no ASlib scenario, having no {RUNS}; unpack it")
    if len(folders) > 1:
        names = show_some([str(folder) for folder in folders])
        raise ValueError(f"{path} holds several scenarios, {names}; unpack it, and name one")
    (folder,) = folders
    files = {name.name: content for name, content in contents.items() if name.parent == folder}
    return path / str(folder).lstrip("/"), files
