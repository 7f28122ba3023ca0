"""SVMlight's learning-to-rank files, with qid: or with LightGBM's .query file."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_svmlight_file

from dyad._utils.memory import require_memory
from dyad.io.table.entries import Entries, Reading, assemble
from dyad.io.table.options import Options
from dyad.io.table.sheet import Sheet
from dyad.io.table.text import numbered_lines, plain_name, read_text


def read_svmlight(path: Path, options: Options) -> Reading:
    """Read graded documents as anonymous items, whose features are named by their numbers."""
    options.only("an SVMlight file", "contexts", "context_features", "lower_is_better")
    lines = numbered_lines(read_text(path, options.encoding), "#")
    matrix, grades, queries = _parsed(path, lines)
    if not matrix.nnz:
        raise ValueError(f"{path} holds no feature")
    if len(queries) != len(lines):
        if len(queries):
            number = next(number for number, line in lines if "qid:" not in line.partition("#")[0])
            raise ValueError(f"{path}, line {number}: there is no qid:, though other lines have it")
        queries = _query_file(path, len(lines), options)
    first = int(matrix.indices.min() > 0)
    require_memory(
        (32.0 * len(lines) + 2000) * matrix.shape[1],
        f"{path}, with {matrix.shape[1]:,} features that are stored dense,",
        "select features first",
    )
    names = [str(j) for j in range(first, matrix.shape[1])]
    frame = pd.DataFrame(matrix[:, first:].toarray(), [number for number, _ in lines], names)
    entries = Entries(
        Sheet(str(path), frame),
        f"SVMlight: grades ({'lower' if options.lower_is_better else 'higher'} is better)",
        np.arange(len(lines)),
        None,
        grades,
        are_scores=True,
        ranking=pd.Categorical(queries),
    )
    reading = assemble(entries, replace(options, dyad_features=names))
    encodings = reading.rankings._encodings
    assert encodings.dyads is not None
    encodings = replace(encodings, dyads=replace(encodings.dyads, absent_is_zero=True))
    return replace(reading, rankings=reading.rankings._replace(encodings=encodings))


def _parsed(path: Path, lines: list[tuple[int, str]]) -> Any:
    text = "\n".join(line for _, line in lines).encode()
    try:
        return load_svmlight_file(io.BytesIO(text), zero_based=True, query_id=True)
    except (ValueError, OverflowError, IndexError) as error:
        if len(lines) > 1:  # scikit-learn names no line, so halve until one is left
            _parsed(path, lines[: len(lines) // 2])
            _parsed(path, lines[len(lines) // 2 :])
        raise ValueError(
            f"{path}, line {lines[0][0] if lines else 1}: expected a grade, then qid:NUMBER and "
            f"FEATURE:VALUE in rising order ({error})"
        ) from None


def _query_file(path: Path, n_rows: int, options: Options) -> Any:
    plain = plain_name(path)
    names = [Path(f"{plain}.query"), Path(f"{path}.query"), plain.with_suffix(".query")]
    file = next((name for name in names if name.exists()), None)
    if file is None:
        raise ValueError(f"{path} has no qid:, and no file {names[0].name} with the queries' sizes")
    sizes = []
    for number, line in numbered_lines(read_text(file, options.encoding)):
        if not line.isdecimal() or len(line) > 12:
            raise ValueError(f"{file}, line {number}: {line!r} is not the size of a query")
        sizes.append(int(line))
    if sum(sizes) != n_rows:
        raise ValueError(f"{file} counts {sum(sizes):,} rows, but {path} has {n_rows:,}")
    return np.repeat(np.arange(1, len(sizes) + 1), sizes)
