"""Saved models and rankings: old files open, bad files are refused, and writes are atomic."""

import io
import json
import os
import pickle
import subprocess
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest
import stored
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import dyad
from dyad import Rankings
from dyad.cli.models import MODELS
from dyad.persistence import versions

VERSION = len(versions.VERSIONS)
# The versions that changed what the models store, each with a file of every model.
VERSIONS = [stored.FOLDER / "v1", stored.FOLDER / "v2"]
each_model = pytest.mark.parametrize("model", stored.MODELS, ids=lambda m: type(m).__name__)


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewrite(path, **changed):
    content = members(path) | changed
    with zipfile.ZipFile(path, "w") as archive:
        for name, raw in content.items():
            archive.writestr(name, raw)


def keys(node):
    """Return the names of all that a header stores."""
    if isinstance(node, dict):
        return set(node.get("dict", ())).union(*map(keys, node.values()))
    return set().union(*map(keys, node)) if isinstance(node, list) else set()


@each_model
def test_stored_models_open_and_answer_as_they_did(model):
    for folder in VERSIONS:
        path = folder / f"{type(model).__name__}.dyad"
        expected = json.loads(path.with_suffix(".json").read_text())
        assert_allclose(stored.answers(dyad.load(path)), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", stored.SINCE_2)
def test_stored_models_of_version_2_answer_as_they_did(name):
    for path in (folder / f"{name}.dyad" for folder in VERSIONS[1:]):
        assert json.loads(members(path)["dyadrank.json"])["version"] >= 2
        expected = json.loads(path.with_suffix(".json").read_text())
        assert_allclose(stored.answers(dyad.load(path)), expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("model", stored.SINCE_3, ids=lambda m: type(m).__name__)
def test_stored_models_of_version_3_answer_as_they_did(model):
    path = stored.FOLDER / "v3" / f"{type(model).__name__}.dyad"
    expected = json.loads(path.with_suffix(".json").read_text())
    assert_allclose(stored.answers(dyad.load(path)), expected, rtol=1e-5, atol=1e-6)


def test_stored_trees_of_version_3_answer_as_they_did():
    model = dyad.load(path := stored.FOLDER / "v3/sampled.dyad")
    assert [member.max_samples for member in model.estimators] == [20, 20]
    assert_allclose(
        stored.answers(model), json.loads(path.with_suffix(".json").read_text()), atol=1e-6
    )


def test_stored_files_of_version_3_keep_their_layout():
    path = stored.FOLDER / "v3/layout.dyad"
    model, data = dyad.load(path), Rankings.load(path.with_name("rankings.dyad"))
    expected = json.loads(path.with_suffix(".json").read_text())
    assert_allclose(stored.answers(model), expected, rtol=1e-5, atol=1e-6)
    assert_same(data, stored.rankings())
    for layout in model._schema.layout, data._layout:
        assert json.loads(layout) == json.loads(stored.rankings_with_layout()._layout)


def test_stored_files_of_version_3_keep_tie_parameters_and_tails():
    path = stored.FOLDER / "v3/davidson.dyad"
    model, data = dyad.load(path), Rankings.load(tails := path.with_name("tails.dyad"))
    assert json.loads(members(tails)["dyadrank.json"])["version"] == 3
    expected = json.loads(path.with_suffix(".json").read_text())
    assert_allclose(stored.davidson_answers(model, data), expected, rtol=1e-9)


@each_model
def test_the_format_changes_only_with_its_version(model, tmp_path):
    (model := stored.fitted(clone(model))).save(path := tmp_path / f"{type(model).__name__}.dyad")
    assert_array_equal(stored.answers(dyad.load(path)), stored.answers(model))
    new, old = (
        json.loads(members(file)["dyadrank.json"]) for file in (path, VERSIONS[-1] / path.name)
    )
    assert keys(new) == keys(old)


def test_every_model_has_a_stored_file():
    assert set(MODELS) < set(map(type, [*stored.MODELS, *stored.SINCE_3]))


def assert_same(found, expected):
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    for name in "contexts", "items", "dyad_features":
        tables = [getattr(rankings, name) for rankings in (found, expected)]
        assert_array_equal(*(t.toarray() if sparse.issparse(t) else t for t in tables))


@pytest.mark.parametrize("mmap", [False, True])
def test_stored_rankings_open(mmap):
    for folder in VERSIONS:
        assert_same(Rankings.load(folder / "rankings.dyad", mmap=mmap), stored.rankings())
        shard = Rankings.load(folder / "shards/shard-000001.dyad", mmap=mmap)
        assert_same(shard, stored.rankings()[12:])


@pytest.mark.parametrize("mmap", [False, True])
@pytest.mark.parametrize(
    "rankings",
    [
        Rankings.from_orderings(
            [["b"], [], ["a", ("b", "c")]], unranked="below", weights=[1, 2, 3]
        ),
        Rankings.from_dyads([[(0, 1), (1, 1)]], contexts=np.eye(2, dtype=np.float32)),
        Rankings.from_pairs([0], [1], contexts=sparse.eye(1, 9), items=sparse.eye(2, 5)),
        Rankings.from_scores(pd.DataFrame(np.eye(2), pd.date_range("2020", periods=2)), True),
    ],
    ids=repr,
)
def test_rankings_survive_a_round_trip(tmp_path, rankings, mmap):
    rankings.save(tmp_path / "data")
    loaded = Rankings.load(tmp_path / "data", mmap=mmap)
    assert repr(loaded) == repr(rankings)
    assert_array_equal(loaded.to_frame(), rankings.to_frame())


@pytest.fixture
def saved(tmp_path):
    (path := tmp_path / "model.dyad").write_bytes((VERSIONS[-1] / "BilinPL.dyad").read_bytes())
    return path


def test_numpy_opens_the_arrays(saved):
    with np.load(saved) as archive:
        arrays = [archive[name] for name in archive if name.isdecimal()]
    assert any(np.array_equal(array, dyad.load(saved).coef_) for array in arrays)


def test_a_truncated_or_changed_file_is_refused(saved):
    whole, expected = saved.read_bytes(), dyad.load(saved).coef_.tobytes()
    for size in range(50, len(whole), 97):
        saved.write_bytes(whole[:size])
        with pytest.raises(ValueError, match=r"model\.dyad is damaged or cut short"):
            dyad.load(saved)
    saved.write_bytes(whole.replace(expected, expected[::-1]))
    with pytest.raises(ValueError, match="checksum"):
        dyad.load(saved)


def test_foreign_and_newer_files_are_refused(saved):
    header = json.loads(members(saved)["dyadrank.json"])
    with pytest.raises(ValueError, match=r"kind 'model'.*dyad\.load"):
        Rankings.load(saved)
    rewrite(saved, **{"dyadrank.json": json.dumps(header | {"version": VERSION + 1})})
    with pytest.raises(ValueError, match=f"version {VERSION + 1}.*upgrade"):
        dyad.load(saved)
    unknown = header | {"value": {"estimator": ["os.system", {"dict": {}}, {"dict": {}}]}}
    rewrite(saved, **{"dyadrank.json": json.dumps(unknown)})
    with pytest.raises(ValueError, match="damaged"):
        dyad.load(saved)
    for content in b"", b"a,b\n1,2\n", pickle.dumps(dyad.BilinPL()):
        saved.write_bytes(content)
        with pytest.raises(ValueError, match="not a file that dyadrank has saved"):
            dyad.load(saved)


def test_an_absurd_size_is_refused(saved):
    declared = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**9)}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), declared)
    rewrite(saved, **{"0.npy": header.getvalue()})
    with pytest.raises(ValueError, match="declares the shape"):
        dyad.load(saved)


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_write_leaves_the_earlier_file(saved):
    code = (
        "import os, sys, numpy, dyad\n"
        "model = dyad.PlackettLuce().fit(None, [[1, 2], [2, 1]])\n"
        "numpy.lib.format.write_array = lambda *_, **__: os.kill(os.getpid(), 9)\n"
        "model.save(sys.argv[1])"
    )
    before = saved.read_bytes()
    assert subprocess.run([sys.executable, "-c", code, saved]).returncode == -9
    assert saved.read_bytes() == before


def test_a_failed_write_leaves_nothing_behind(saved):
    model = dyad.PlackettLuce().fit(Rankings.from_orderings([[b"a", b"b"], [b"b", b"a"]]))
    with pytest.raises(TypeError, match="bytes cannot be saved"):
        model.save(saved)
    with pytest.raises(FileNotFoundError, match=r"nowhere.model"):
        dyad.load(saved).save(saved.parent / "nowhere" / "model")
    assert list(saved.parent.iterdir()) == [saved]
