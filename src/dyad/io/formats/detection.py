"""Telling a file's format from its name or its first lines."""

from pathlib import Path

from dyad.io.formats import kebi, preflib, svmlight
from dyad.io.formats.scenario_files import is_scenario_archive
from dyad.io.table.sources import is_table
from dyad.io.table.text import opened, plain_name
from dyad.persistence.archive import is_archive
from dyad.rankings.files import is_shard_folder

_SUFFIXES = {
    **dict.fromkeys(preflib.SUFFIXES, "preflib"),
    **dict.fromkeys((".dr", ".dya", ".dra"), "dyralib"),
    ".xarff": "xarff",
    ".arff": "mulan",
}


def detect(path: Path) -> str:
    """Return a path's format, from its name or its first lines."""
    if is_shard_folder(path):
        raise ValueError(f"{path} is a folder of shards, which only fit takes; name one shard")
    if is_table(path):
        return "table"
    if path.is_dir():
        if not (path / "algorithm_runs.arff").exists():
            raise ValueError(
                f"{path} is a folder, but no ASlib scenario: it has no algorithm_runs.arff"
            )
        return "aslib"
    if not path.is_file():  # a pipe can be read only once
        return "table"
    if is_archive(path):
        return "rankings"
    if is_scenario_archive(path):
        return "aslib"
    known = _SUFFIXES.get(plain_name(path).suffix.lower())
    if known:
        return known
    with opened(path) as file:
        # Without its zero bytes, the ASCII in UTF-16 shows too.
        start = file.read(1 << 16).replace(b"\0", b"").decode("ascii", "ignore")
    lines = [line.strip() for line in start.splitlines()]
    if start.lstrip().startswith("#") and any(map(preflib.HEADER_LINE.match, lines)):
        return "preflib"
    lines = [line for line in lines if line[:1] not in "#%"]
    if svmlight.FIRST_LINES.match("\n".join(lines)):
        return "svmlight"
    if lines and lines[0].lower().startswith("@relation"):
        return "mulan"
    return "kebi" if kebi.HEADER.search("\n".join(lines[:6])) else "table"
