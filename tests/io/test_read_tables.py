"""Tables in each layout, as people save them."""

import gzip
import io
import os

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dyad

LONG = """person,drink,rating,age,city
007,tea,1.5,61,Köln
007,café,2.25,61,Köln
007,juice,0.5,61,Köln
7,tea,3.75,34.5,Bonn
7,café,1.25,34.5,Bonn
7,juice,1.25,34.5,Bonn
"""
OPTIONS = {
    "ranking": "person",
    "item": "drink",
    "score": "rating",
    "context_features": ["age", "city"],
}
FRAME = pd.read_csv(io.StringIO(LONG), dtype={"person": str})
GERMAN = LONG.replace(",", ";").replace(".", ",")


def assert_is_the_sample(rankings):
    assert list(rankings.names) == ["007", "7"]
    assert rankings.to_orderings() == [["café", "tea", "juice"], ["tea", ("café", "juice")]]
    assert rankings.to_frame()["score"].tolist() == [2.25, 1.5, 0.5, 3.75, 1.25, 1.25]
    assert rankings.contexts.tolist() == [[61, 0, 1], [34.5, 1, 0]]


SAVED = {
    "clean": LONG,
    "semicolons and decimal commas": GERMAN,
    "Excel's hint": "sep=;\n" + GERMAN,
    "tabs": LONG.replace(",", "\t"),
    "BOM": LONG.encode("utf-8-sig"),
    "UTF-16": LONG.encode("utf-16"),
    "CRLF": LONG.replace("\n", "\r\n"),
    "title": "Drinks survey,,,,\nMarch, second wave\n\n" + LONG,
    "empty rows": LONG.replace("\n7", "\n,,,,\n\n7") + " \n",
    "spaces": LONG.replace(",", " , "),
    "capitals": LONG.replace("person,drink,rating", "Person,DRINK,Rating"),
    "quotes": FRAME.to_csv(index=False, quoting=1),
    "a decomposed accent": LONG.replace("é", "e\u0301", 1),
    "empty last column": LONG.replace("\n", ",\n"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_file_as_people_save_it(read, content):
    assert_is_the_sample(read(content, **OPTIONS))


def test_other_containers(read, tmp_path):
    assert_is_the_sample(read(gzip.compress(LONG.encode()), name="data.csv.gz", **OPTIONS))
    assert_is_the_sample(read(FRAME.to_parquet(), name="data.parquet", **OPTIONS))
    assert_is_the_sample(dyad.read(FRAME, **OPTIONS))
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        FRAME.iloc[:1, :1].to_excel(book, sheet_name="Notes")
        FRAME.to_excel(book, sheet_name="Answers", index=False, startrow=2, startcol=1)
    assert_is_the_sample(dyad.read(path, sheet="answers", **OPTIONS))
    with pytest.raises(ValueError, match="'Notes', 'Answers'; pass sheet="):
        dyad.read(path, **OPTIONS)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("ranking,item,rank\n1,b,1\n1,a,2\n2,c,1\n2,b,2\n", {}),
        ("a,b,c\n2,1,\n,2,1\n", {"ranks": "*"}),
        ("id,r_a,r_b,r_c\n1,2,1,0\n2,0,2,1\n", {"ranks": "r_{}", "ranking": "id", "blank": 0}),
        ("a,b,c\n.5,.1,\n,9,3\n", {"scores": ["a", "b", "c"], "lower_is_better": True}),
        ("First,Second\nb,a\nc,b\n", {}),
        ("ordering\nb > a\nc>b\n", {}),
    ],
)
def test_layouts_agree(read, text, options):
    assert read(text, unranked="below", **options).to_ranks().tolist() == [[2, 1, 3], [3, 2, 1]]
    seen = read(text, unranked="unobserved", **options)
    assert seen.to_orderings() == [["b", "a"], ["c", "b"]]
    if "scores" not in options:
        with pytest.raises(ValueError, match=r"data.csv, line 2.*unranked='below'"):
            read(text, **options)


def test_votes_and_tied_orderings(read):
    votes = read("winner,loser,n\nb,a,3\nc,b,1\n", weight="n")
    assert (votes.to_orderings(), votes.weights.tolist()) == ([["b", "a"], ["c", "b"]], [3, 1])
    assert read("ordering\nA>B=C\n").to_orderings() == [["A", ("B", "C")]]


def test_wide_dyad_features(read):
    text = "rank_a,rank_b,own_a,own_b\n2,1,10,20\n1,2,30,40\n"
    rankings = read(text, ranks="rank_{}", dyad_features="own_{}")
    assert rankings.dyad_features.ravel().tolist() == [20, 10, 30, 40]


def test_side_tables_are_joined_by_id(read, tmp_path):
    (people := tmp_path / "people.csv").write_text("Person;height\n9;1\n7;1,75\n007;1,5\n")
    drinks = pd.DataFrame({"price": [3, 1, 2, 4]}, ["juice", "tea", "café", "water"])
    rankings = read(LONG, people, drinks, ranking="person", item="drink", score="rating")
    assert rankings.contexts.ravel().tolist() == [1.5, 1.75]
    assert rankings.items[rankings.item_index[:3], 0].tolist() == [2, 1, 3]
    with pytest.raises(ValueError, match="line 4: id 'juice' is not in items"):
        read(LONG, None, drinks[1:], **OPTIONS)
    people.write_text("person,height\n7,1\n007,2\n7,3\n")
    with pytest.raises(ValueError, match=r"people.csv, line 4.*on line 2 too"):
        read(LONG, people, **OPTIONS)


def test_the_model_keeps_the_encoding(read, tmp_path):
    rows = "".join(f"{i},{'xyz'[i % 3]},{'a>b' if i % 3 else 'b>a'}\n" for i in range(30))
    text, options = f"age,kind,ordering\n{rows},y,a>b\n", {"context_features": ["age", "kind"]}
    with pytest.raises(ValueError, match=r"line 32, column 'age'.*missing='impute'"):
        read(text, **options)
    train = read(text, missing="impute", **options)
    assert train.contexts[-1].tolist() == [14.5, 1, 0, 1, 0]
    dyad.LinPL().fit(train).save(tmp_path / "model")
    model = dyad.load(tmp_path / "model")
    expected = model.decision_function(train)[[2, 30]]
    raw = pd.DataFrame({"kind": ["z", "y"], "age": [2, None]})
    assert_allclose(model.decision_function(raw), expected)
    later = read("kind,age,ordering\nz,2,a>b\ny,,a>b\n", missing="impute", **options)
    assert_allclose(model.decision_function(later), expected)
    with pytest.warns(dyad.IdentifiabilityWarning, match="'kind' has levels that are new.*'w'"):
        model.predict(raw.assign(kind="w"))


def test_top_three_read_as_a_subset_shrinks_the_coefficient():
    rng, price = np.random.default_rng(0), np.linspace(0, 4, 8)
    best = np.argsort(price - rng.gumbel(size=(3000, 8)), axis=1)[:, :3]
    answers = pd.DataFrame(best, columns=["first", "second", "third"])
    items = pd.DataFrame({"id": range(8), "price": price})
    below, unobserved = (
        dyad.BilinPL(alpha=0).fit(dyad.read(answers, items=items, unranked=unranked)).intercept_[0]
        for unranked in ("below", "unobserved")
    )
    assert below == pytest.approx(-1, abs=0.05)
    assert unobserved > -0.6


HEAD = "ranking,item,rank\n"


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("who,what,value\n1,a,1\n1,b,2\n", {}, "by ranks or by scores. Pass rank= or score="),
        (HEAD + "1,a,1\n\n1,b,two\n", {}, "line 4, column 'rank': 'two' is not a number"),
        (HEAD + "1,a,1\n1,a,2\n", {}, r"line 3: item 'a' is in this ranking already \(line 2\)"),
        (HEAD + "1,a,1\n,b,2\n", {}, "line 3, column 'ranking': the id is blank"),
        (HEAD + "1,a,1\n1,b,2,9\n1,c,3\n", {}, "line 3: the row has more cells"),
        (HEAD + '1,a,1\n1,"b,2\n', {}, "quote"),
        (HEAD + "1,a,1\n1,b,-9\n", {}, "line 3, column 'rank': -9 is no rank; pass blank=-9"),
        (HEAD + "1,a,0.91\n1,b,2\n", {}, "line 2, column 'rank': 0.91 is no rank; pass score="),
        ("a,b,a\n1,2,3\n", {"ranks": "*"}, "two columns 'a'"),
        ("id,a,b\n1,1,2\nTotal,1,2\n", {"ranks": ["a", "b"]}, "line 3: 'Total' seems to sum up"),
        (HEAD, {}, "a header, but no rows"),
        (HEAD + "1,a,1\n1,b,2\n", {"categorical": "zip"}, "no column 'zip'"),
        (HEAD + "1,a,1\n", {"rank": "place"}, "no column 'place'; its columns are"),
        ("a,b,c\n1,0,0\n", {"ranks": "*"}, "rank 0 could mean best or unranked"),
        ("a;b\n1.234;2\n5.000;1\n", {"scores": "*"}, "line 2, column 'a'.*decimal=','"),
        ("ordering\nA>>B\n", {}, "line 2, column 'ordering': 'A>>B' is no ordering"),
        ("winner,loser,n\na,b,-1\n", {"weight": "n"}, "line 2, column 'n': a weight must be"),
        (LONG.replace("0.5,61", "0.5,62"), OPTIONS, "line 4, column 'age'.*value on line 2"),
        ("a,b\n1,\0\n", {}, "line 2: there is a zero byte"),
    ],
)
def test_faults_and_doubts_are_named(read, text, options, message):
    with pytest.raises(ValueError, match=f"data.csv.*{message}"):
        read(text, **options)


def test_an_option_that_would_be_ignored_is_refused(read):
    with pytest.raises(ValueError, match="lower_is_better= does not apply"):
        read(HEAD + "1,a,1\n1,b,2\n", lower_is_better=True)


@pytest.mark.skipif(os.name != "posix", reason="needs sparse files")
def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    (path := tmp_path / "huge.csv").write_text(LONG)
    os.truncate(path, 10**12)
    with pytest.raises(ValueError, match=r"GB of memory.*dyad\.convert"):
        dyad.read(path, **OPTIONS)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("shard_rows", [7, 100])
def test_converting_in_pieces_equals_reading_at_once(tmp_path, suffix, shard_rows):
    rng, path = np.random.default_rng(0), tmp_path / f"data{suffix}"
    rows = [
        (f"{i:03d}", f"item {item}", rng.normal(item), i % 7, "xyz"[i // 15])
        for i in range(45)
        for item in rng.choice(4 + i // 20, 3, replace=False)
    ]
    frame = pd.DataFrame(rows, columns=FRAME.columns)
    getattr(frame, f"to_{suffix[1:]}")(path, index=False)
    whole = dyad.read(path, **OPTIONS)
    paths = dyad.convert(path, tmp_path / "shards", shard_rows=shard_rows, **OPTIONS)
    shards = [dyad.Rankings.load(shard) for shard in paths]
    assert len(shards) > 1
    assert [name for shard in shards for name in shard.names] == list(whole.names)
    assert_array_equal(np.vstack([shard.to_ranks() for shard in shards]), whole.to_ranks())
    assert_array_equal(np.vstack([shard.contexts for shard in shards]), whole.contexts)

    getattr(frame.sample(frac=1, random_state=0), f"to_{suffix[1:]}")(path, index=False)
    with pytest.raises(ValueError, match="rows further up too; sort the table"):
        dyad.convert(path, tmp_path / "scattered", shard_rows=shard_rows, **OPTIONS)
    assert {entry.name for entry in tmp_path.iterdir()} == {path.name, "shards"}


def test_tasks_that_are_numbered_anew_for_each_person(read, tmp_path):
    text = "person,task,item,rank\n1,1,a,1\n1,1,b,2\n1,2,b,1\n1,2,a,2\n2,1,a,1\n2,1,b,2\n"
    with pytest.raises(ValueError, match="name both columns in ranking="):
        read(text, ranking="task", context="person")
    assert len(read(text, ranking="task", context="person", varying_context=True)) == 2
    people = pd.DataFrame({"person": [2, 1], "age": [20, 10]})
    rankings = read(text, people, ranking=["person", "task"])
    assert list(rankings.names) == ["1 / 1", "1 / 2", "2 / 1"]
    assert rankings.contexts[rankings.context_index[::2], 0].tolist() == [10, 10, 20]
    options = {"ranking": ["person", "task"], "shard_rows": 3}
    paths = dyad.convert(tmp_path / "data.csv", tmp_path / "shards", people, **options)
    assert [len(dyad.Rankings.load(path)) for path in paths] == [1, 2]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ('Q_a,Q_b,Q_DO_a\nRank a,Rank b,Order\n"{""ImportId"":1}",x,x\n2,1,1\n', {"ranks": "Q_{}"}),
        ("Id,Age,Rank these,\n,Response,a,b\n5,33,2,1\n", {"ranks": ["a", "b"], "ranking": "id"}),
        ("a,b,Other,Other\n2nd choice,1st choice,,x\n", {"ranks": ["a", "b"]}),
        (",a,b\n0,0.5,0.7\n", {"scores": "*"}),
        ("a,b,c\n.5,.7,9.0\n", {"scores": "*", "blank": 9, "unranked": "unobserved"}),
        ("c10,c2,c11\na,b,NULL\n", {"choices": "c*"}),
        ("ordering\nb;a;\n", {}),
        ("ordering\nb -> a\n", {}),
        ("ordering\nb a\n", {}),
        ("id,ordering\n1,\"['b', 'a']\"\n", {}),
    ],
)
def test_exports_of_survey_tools(read, text, options):
    assert read(text, **options).to_orderings() == [["b", "a"]]


def test_an_unused_column_does_not_set_the_decimal_mark(read, tmp_path):
    frame = pd.DataFrame({"a": [1.234, 1.105], "b": [2, 1], "pay": "45,000", "ticked": "1,3"})
    with pytest.raises(ValueError, match="'45,000' may have decimals or thousands"):
        read(frame.to_csv(), scores=["a", "b"], context_features="pay")
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        frame.to_excel(book, sheet_name="Answers", index=False)
        pd.DataFrame({"size": [5, 6]}, ["a", "b"]).to_excel(book, sheet_name="Items")
    rankings = dyad.read(path, items=f"{path}#items", sheet="Answers", scores=["a", "b"])
    assert rankings.to_orderings() == [["b", "a"], ["a", "b"]]
    assert rankings.items.tolist() == [[5], [6]]


def test_row_numbers_and_scores_do_not_become_features(read, tmp_path):
    text, side = "ranking,item,score,z\n1,a,1,5\n1,b,2,6\n2,a,1,7\n2,b,2,8\n", tmp_path / "x.csv"
    assert read(text, dyad_features="*").dyad_features.ravel().tolist() == [6, 5, 8, 7]
    side.write_text(",ranking,n\n0,9,10\n1,2,20\n2,1,30\n")
    assert read(text, side).contexts.tolist() == [[30], [20]]
    side.write_text(side.read_text().replace("ranking", "key"))
    with pytest.raises(ValueError, match="row numbers or its column 'key'"):
        read(text, side)


def test_doubtful_items_get_a_warning(read):
    items = pd.DataFrame({"price": [1, 2, 3]}, ["a", "b", "planned"])
    with pytest.warns(UserWarning, match="no ranking names 'planned'"):
        read("first,second\na,b\n", items=items, unranked="below")
    with pytest.warns(UserWarning, match="letter case.*'Tea', 'tea'"):
        read("winner,loser\nTea,b\nb,tea\n")


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("late", ["x", "01"])
def test_a_long_file_whose_last_id_is_text(read, late, end):
    rows = (f"{i // 2},{'ab'[i % 2]},{i}.5{end}" for i in range(400_000))
    text = f"ranking,item,score{end}{''.join(rows)}{late},a,1{end}"
    rankings = read(text)
    assert len(rankings) == 200_001
    assert {late, "1"} < set(rankings.names)
    with pytest.raises(ValueError, match="line 400003: the row has more cells"):
        read(text + "9,a,1,5")


def test_a_title_that_is_a_number_is_named_as_the_cause(read):
    message = "'Toy Story' is not a number, though '187' in this column is; .* leave the column out"
    with pytest.raises(ValueError, match=message):
        read("ranking,item,rank,title\n1,a,1,Toy Story\n1,b,2,187\n", item_features="title")
