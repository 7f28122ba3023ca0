"""The field's file formats: the real samples, and small files with one fault each."""

import gzip
import zipfile
from collections import Counter

import numpy as np
import pytest
import real_data
from numpy.testing import assert_allclose, assert_array_equal

import dyad


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def test_every_sample_loads(shared):
    files = [p for name in ("formats", "letor") for p in (shared.folder / name).rglob("*.*")]
    sources = [path for path in files if path.suffix not in (".xml", ".query")]
    sources += (shared.folder / "aslib").iterdir()
    assert len(sources) == 27
    for path in sources:
        incomplete = path.suffix in (".soi", ".toi")
        assert len(dyad.read(path, unranked="below" if incomplete else None)) > 0


@pytest.mark.parametrize("unranked", ["below", "unobserved"])
def test_preflib_header_styles_agree(shared, unranked):
    def tally(path):
        rankings, counts = dyad.read(path, unranked=unranked), Counter()
        for row, weight in zip(np.nan_to_num(rankings.to_ranks()), rankings.weights, strict=True):
            counts[tuple(row)] += weight
        return counts, list(rankings.item_names)

    for path in (shared.folder / "formats/preflib/current").iterdir():
        assert tally(path) == tally(path.parents[1] / "legacy" / path.name), path.name


def test_preflib_below_gives_the_published_completion(shared):
    stem = shared.folder / "formats/preflib/current/00002-00000001"
    with pytest.raises(ValueError, match=r"line \d+: this ranking lacks .* unranked='below'"):
        dyad.read(f"{stem}.soi")
    fits = [
        dyad.PlackettLuce(alpha=0).fit(dyad.read(f"{stem}.{kind}", unranked="below")).coef_
        for kind in ("soi", "toc")
    ]
    assert_allclose(*fits, atol=1e-6)


NAMES = "".join(f"# ALTERNATIVE NAME {k}: {name}\n" for k, name in enumerate("abc", 1))


def test_preflib_keeps_alternatives_that_nobody_ranks(write):
    listed = dyad.read(write("f.soi", f"{NAMES}1: 1\n1: 3\n"), unranked="below")
    tied = dyad.read(write("f.toc", f"{NAMES}1: 1,{{2,3}}\n1: 3,{{1,2}}\n"))
    assert list(listed.item_names) == list(tied.item_names) == ["a", "b", "c"]
    assert_array_equal(listed.to_ranks(), tied.to_ranks())
    counted = dyad.read(write("g.soi", "# NUMBER ALTERNATIVES: 3\n1: 3,1\n"), unranked="below")
    assert list(counted.item_names) == [1, 2, 3]


@pytest.mark.parametrize("name", ["f.cat", "download"])
def test_preflib_categories(write, name):
    text = f"{NAMES}2: 2, {{}}, {{1, 3}}\n3: {{}},3,1\n"
    rankings = dyad.read(write(name, text), unranked="unobserved")
    assert_array_equal(rankings.to_ranks(), [[2, 1, 2], [2, np.nan, 1]])
    assert rankings.weights.tolist() == [2, 3]


def test_a_blank_preflib_ballot_is_named(write):
    with pytest.warns(UserWarning, match="skipped 1 row without any ranked item, first on line 4"):
        assert dyad.read(write("f.cat", f"{NAMES}7: {{}}, {{}}\n2: 2, {{1, 3}}\n")).weights == [2]


def test_preflib_counts_of_pairs(write):
    rankings = dyad.read(write("f.pwg", "3\n1,a\n2,b\n3,c\n4,7,2\n4,1,2\n3,3,2\n"))
    assert rankings.to_orderings() == [["a", "b"], ["c", "b"]]
    assert rankings.weights.tolist() == [4, 3]


def test_kebi_nominal_codes_are_categories(write):
    text = "A1\tA2\tL1\tL2\nNOMINAL\tNOMINAL\tNUMERIC\tNUMERIC\n\n1\t0\t1\t2\n7\t1\t2\t1\n"
    assert dyad.read(write("f.txt", text)).contexts.tolist() == [[1, 0, 0], [0, 1, 1]]
    saved = 'Houses\n"A1";"L1";"L2"\n"DOUBLE";"NUMERIC";"NUMERIC"\n;;\n"7";"2";"1"\n'
    assert dyad.read(write("f.csv", saved)).contexts.tolist() == [[7]]


def test_housing_agrees_across_formats(shared):
    def rows(*names):
        parts = [dyad.read(shared.folder / name) for name in names]
        table = np.vstack([np.hstack([part.contexts, part.to_ranks()]) for part in parts])
        return table[np.lexsort(table.round(3).T[::-1])]

    X, ranks = real_data.kebi(shared.folder, "housing")
    plain = rows("kebi/housing.csv.gz")
    assert sorted(map(tuple, plain)) == sorted(map(tuple, np.hstack([X, ranks])))
    assert_allclose(rows("formats/xarff/housing_dense.xarff"), plain, atol=1e-5)
    halves = (f"formats/kebi/housing_dense_{part}.txt" for part in ("tr", "te"))
    assert_allclose(rows(*halves), plain, atol=1e-5)


def test_mulan_equals_the_same_songs_as_csv(shared):
    (X, Y), _ = real_data.emotions(shared.folder)
    rankings = dyad.read(shared.folder / "emotions/emotions-train.arff")
    assert_allclose(rankings.contexts, X)
    assert_array_equal(rankings.to_ranks(), dyad.Rankings.from_multilabel(Y).to_ranks())


def test_letor_with_qid_and_with_a_query_file(shared):
    folder = shared.folder / "letor"
    train, test = (dyad.read(folder / f"rank.{part}.gz") for part in ("train", "test"))
    same = dyad.read(folder / "train.qid.txt.gz")
    assert (len(train), train.n_entries, len(test), test.n_entries) == (201, 3005, 50, 768)
    assert_array_equal(train.dyad_features, same.dyad_features)
    assert_array_equal(train.to_ranks(), same.to_ranks())
    assert dyad.JointPL().fit(train).score(test) > 0.25


@pytest.mark.parametrize(
    ("name", "shape", "lower"),
    [("OPENML-WEKA-2017-ALGO", (105, 30), False), ("SAT11-HAND-ALGO", (296, 15), True)],
)
def test_aslib(shared, capsys, name, shape, lower):
    rankings = dyad.read(shared.folder / "aslib" / name, verbose=True)
    assert rankings.to_ranks().shape == shape
    assert f"{4 if lower else 9} algorithms have no features" in capsys.readouterr().err
    scores = rankings.to_frame()["score"].to_numpy().reshape(shape)
    assert np.all(np.diff(scores if lower else -scores, axis=1) >= 0)
    assert not lower or np.sum(np.ptp(scores, axis=1) == 0) == 77


def test_dyralib_versions_agree(write):
    sides = write("x.csv", "1,0.5,1\n2,0.25,3\n"), write("y.csv", "id,size\na,7\nb,8\nc,9\n")
    first = dyad.read(write("v1.dr", "1:b, 1:a, 2:c\n\n2:a,1:a\n"), *sides)
    write("v2.dya", "1,1,a\n2,1,b\n3,2,c\n4,2,a\n")
    for rankings in first, dyad.read(write("v2.dra", "2,1,3\n4,1\n"), *sides):
        assert rankings.offsets.tolist() == [0, 3, 5]
        assert rankings.items[rankings.item_index, 0].tolist() == [8, 7, 9, 7, 7]
        assert rankings.contexts[rankings.context_index, 1].tolist() == [1, 1, 3, 3, 1]


def test_packed_dyralib_files(tmp_path):
    for name, inner, text in ("f.drz", "f", "1:b,1:a\n"), ("y.zip", "y.csv", "a,7\nb,8\n"):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr(inner, text)
    features = b"@attribute id string\n@attribute y real\n@data\na,7\nb,8\n"
    for name, raw in ("f.dya", b"1,1,a\n2,1,b\n"), ("f.dra", b"2,1\n"), ("y.arff", features):
        (tmp_path / f"{name}.gz").write_bytes(gzip.compress(raw))
    for name, items in ("f.drz", "y.zip"), ("f.dra.gz", "y.arff.gz"):
        rankings = dyad.read(tmp_path / name, items=tmp_path / items)
        assert rankings.items[rankings.item_index, 0].tolist() == [8, 7]


def test_dyralib_features_without_a_header(write):
    rankings = write("f.dr", "1:a,2:a\n")
    assert dyad.read(rankings, write("x.csv", "1.0,5\n2.0,6\n")).contexts.tolist() == [[5], [6]]
    with pytest.raises(ValueError, match=r"x.csv, line 1.* is missing"):
        dyad.read(rankings, write("x.csv", "1,NA\n2,6\n"))


def test_sparse_and_quoted_arff(write):
    text = (
        "@relation r\n@attribute 'x, y' numeric\n@attribute kind {'a b',c}\n"
        "@attribute p {0,1}\n@attribute q {0,1}\n@data\n{0 2.5,3 1}\n% remark\n1,'c',1,0\n"
    )
    rankings = dyad.read(write("m.arff", text), labels=["p", "q"])
    assert rankings.contexts.tolist() == [[2.5, 1, 0], [1, 0, 1]]
    assert rankings.to_ranks().tolist() == [[3, 1, 2], [1, 3, 2]]


def test_svmlight_files_of_different_widths_match(write):
    train = dyad.read(write("a.txt", "2 qid:1 1:1 3:1 # a\n0 qid:1 2:1\n1 qid:1 1:0.5\n"))
    test = dyad.read(write("b.txt", "1 qid:5 1:1\n0 qid:5 2:2\n"))
    assert dyad.JointPL().fit(train).score(test) == 1


XARFF = "@relation r\n@attribute x numeric\n@attribute L RANKING {a,b}\n@data\n"
SOC = "# NUMBER VOTERS: 3\n# ALTERNATIVE NAME 1: a\n# ALTERNATIVE NAME 2: b\n"


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("f.xarff", XARFF + "1,a>b\nzz,b>a\n", "line 6, column 'x': 'zz' is not a number"),
        ("f.xarff", XARFF + "1,a>c\n", "line 5: id 'c' is not in the header"),
        ("f.xarff", XARFF + "1\n", "line 5: 1 values for 2 attributes"),
        ("f.xarff", XARFF, "no rows"),
        ("f.arff", "@relation r\n@attribute x numeric\n@data\n1\n", "pass labels="),
        ("f.soc", SOC + "2: 1,2\n", "counts 3 voters, but the orders 2"),
        ("f.soc", SOC + "3: 1,7\n", "line 4, .*'7' is not the number of an alternative"),
        ("f.soc", SOC + "3: 1,1\n", "line 4: item 'a' is in this ranking already"),
        ("f.soc", "99999999999\n1,a\n", "line 2: expected a number and a name"),
        ("f.soc", SOC + "# ALTERNATIVE NAME 2: c\n3: 1,2\n", "line 4: .* has a name already"),
        ("f.wmd", SOC + "1,2,1.0\n", "weighted graph for matching"),
        ("f.txt", "# DATA TYPE: wmd\n" + SOC + "1,2,1\n", "weighted graph for matching"),
        ("f.mjg", "2\n1,a\n2,b\n1,1,1\n1,1,2\n", "graph of majorities"),
        ("f.tar.gz", "", "is no tar or zip archive"),
        ("f.txt", "1 qid:1 1:1\n0 1:2\n", "line 2: there is no qid:"),
        ("f.txt", "1 qid:1 1:1\n1:2 qid:1 2:1\n", "line 1: there is no GRADE:WEIGHT"),
        ("f.txt", "1 qid:1 1:1\n0 qid:11:2\n", "line 2: expected one qid:"),
        ("f.txt", "1 qid:1 1:1 qid:2\n", "line 1: expected one qid:"),
        ("f.dr", "1:a,1:b\n1:a,b\n", "line 2, entry 2: 'b' is not of the form xid:yid"),
        ("f.dra", "1,2\n", "needs the file f.dya"),
        ("f.txt", "1 qid:1 1:1\n0 qid:1 1:x\n", "line 2: expected a grade"),
        ("f.txt", "1 1:1\n0 1:2\n", "no file f.txt.query"),
        ("f.txt", "1 qid:1 2000000000:1\n", "needs .* GB of memory"),
        ("f.csv", " \n", "is empty"),
    ],
)
def test_faults_are_named(write, name, text, message):
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        dyad.read(write(name, text))


def test_a_truncated_archive_is_refused(tmp_path):
    (path := tmp_path / "f.soc.gz").write_bytes(gzip.compress(f"{SOC}3: 1,2\n".encode())[:-9])
    with pytest.raises(ValueError, match="damaged or cut short"):
        dyad.read(path)
