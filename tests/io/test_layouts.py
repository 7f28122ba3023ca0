"""Choices, matches, ballots, best and worst, and runs with seeds."""

import json
import re
from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dyad
from dyad.model_selection import train_test_split


def orders(rankings):
    """Return each ranking as text, such as a>b=c."""
    groups = ([g if isinstance(g, tuple) else (g,) for g in r] for r in rankings.to_orderings())
    return [">".join("=".join(sorted(map(str, group))) for group in r) for r in groups]


def features(rankings):
    """Return the dyad features by ranking and item."""
    rows = np.repeat(np.arange(len(rankings)), np.diff(rankings.offsets))
    keys = zip(rows.tolist(), rankings.item_names[rankings.item_index], strict=True)
    return dict(zip(keys, rankings.dyad_features.tolist(), strict=True))


LONG = "task,mode,pick,av,cost\n1,bus,{0},1,2\n1,car,{1},1,9\n1,rail,{0},1,4\n"
LONG += "2,bus,{1},1,3\n2,car,{0},0,\n2,rail,{0},1,5\n"
WIDE = "mode,cost_bus,cost_car,cost_rail,car_AV\n{1},2,9,4,1\n{0},3,,5,0\n"
BY_DYAD = {"ranking": "task", "item": "mode", "dyad_features": "cost", "available": "av"}
BY_ROW = {"choices": "mode", "dyad_features": "cost_{}", "available": "{}_AV"}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        *(
            (LONG.format(*words), {"chosen": "pick", **BY_DYAD})
            for words in ["01", ("no", "Yes"), ("FALSE", "TRUE"), ("", "x"), ("0.0", "1.0")]
        ),
        (LONG.format(0, 1), {"score": "pick", "unranked": "below", **BY_DYAD}),
        (
            re.sub(r"\{.\}", "{}", LONG).format(*["car"] * 3, *["bus"] * 3),
            {"chosen": "pick", **BY_DYAD},
        ),
        (WIDE.format("bus", "car"), BY_ROW),
        (WIDE.format("BUS", "Car"), {"unranked": "below", **BY_ROW}),
        (WIDE.format(1, 2), {"codes": {1: "bus", 2: "car"}, **BY_ROW}),
        (WIDE.format("bus", "car"), {**BY_ROW, "choices": None, "ordering": "mode"}),
        (
            "r_bus,r_car,r_rail,cost_bus,cost_car,cost_rail,car_AV\n,1,,2,9,4,yes\n1,,,3,,5,no\n",
            {**BY_ROW, "choices": None, "ranks": "r_{}", "unranked": "below"},
        ),
    ],
)
def test_a_choice_among_what_is_available(read, text, options):
    rankings = read(text, **options)
    assert orders(rankings) == ["car>bus=rail", "bus>rail"]
    costs = {(0, "bus"): [2], (0, "car"): [9], (0, "rail"): [4], (1, "bus"): [3], (1, "rail"): [5]}
    assert features(rankings) == costs


def test_an_unavailable_item_does_not_come_back_in_a_tail(read, tmp_path):
    options = {"ranking": "task", "item": "mode", "chosen": "pick", "available": "av"}
    assert orders(read(LONG.format(0, 1), unranked="below", **options))[1] == "bus>rail"
    paths = dyad.convert(
        tmp_path / "data.csv", tmp_path / "shards", shard_rows=2, unranked="below", **options
    )
    assert [orders(dyad.Rankings.load(path)) for path in paths] == [["car>bus=rail"], ["bus>rail"]]


def matches(*results, header="model_a,model_b,winner"):
    pairs = zip(["Oak,Elm", "Elm,Ash", "Ash,Oak"], results, strict=True)
    return "".join(f"{line}\n" for line in [header, *map(",".join, pairs)])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (matches("model_a", "tie", "model_b"), {}),
        (matches("A", "tie (bothbad)", "B"), {}),
        (matches("Oak", "Draw", "Oak"), {}),
        (matches("left", "tie", "right", header="left,right,winner"), {}),
        (matches("1-0", "1/2-1/2", "0-1", header="White,Black,Result"), {}),
        (matches("1", "0.5", "0"), {}),
        (matches("1", "X", "2"), {}),
        (matches("H", "D", "A", header="HomeTeam,AwayTeam,FTR"), {"outcome": "FTR"}),
        (matches("H", "D", "A", header="home,road,result"), {"sides": ["home", "road"]}),
        (matches("1.0", "tie", "2.0"), {}),
        (
            matches("0,2", "1,1", "3,0", header="home,away,away_pts,home_pts"),
            {"side_scores": "*_pts"},
        ),
        (matches("2,0,2", "1,1,0", "0,3,-3", header="home,away,home_score,away_score,result"), {}),
        (matches("0,0,1", "1,0,0", "0,1,0", header="a,b,n_ties,n_b,n_a"), {"counts": "n_*"}),
        (matches("0", "2", "1"), {"codes": {0: "model_a", 1: "model_b", 2: "tie"}}),
        (matches("p", "tie", "q", header="p,q,who"), {"sides": ("p", "q"), "outcome": "who"}),
        (matches("2,0", "1,1", "0,3", header="home_team,away_team,home_score,away_score"), {}),
        (matches("0,2", "1,1", "3,0", header="home,away,away_goals,home_goals"), {}),
        (
            matches("9,11", "5,5", "8,7", header="p,q,s,t"),
            {"sides": ["p", "q"], "side_scores": ["s", "t"], "lower_is_better": True},
        ),
        (
            matches("1,0,0", "0,0,1", "0,1,0", header="model_a,model_b,wa,wb,ties"),
            {"counts": ["wa", "wb", "ties"]},
        ),
    ],
)
def test_matches(read, text, options):
    assert orders(read(text, **options)) == ["Oak>Elm", "Ash=Elm", "Oak>Ash"]


def test_items_that_are_called_as_the_sides(read):
    with pytest.warns(UserWarning, match="line 3.*'a' is read as an item.*codes="):
        assert orders(read("model_a,model_b,winner\na,b,a\nb,a,a\n")) == ["a>b", "a>b"]
    sides = {"a": "model_a", "b": "model_b"}
    assert orders(read("model_a,model_b,winner\na,b,a\nb,a,a\n", codes=sides)) == ["a>b", "b>a"]


def test_features_of_the_sides(read):
    text = "left,right,winner,len_left,len_right\nx,y,right,10,20\ny,z,tie,30,40\n"
    rankings = read(text, dyad_features=["len_{}", "left"])
    expected = {(0, "x"): [10, 1], (0, "y"): [20, 0], (1, "y"): [30, 1], (1, "z"): [40, 0]}
    assert features(rankings) == expected
    text = "w_name,l_name,winner_age,loser_age,w_hand,l_hand\nx,y,21,34,L,R\n"
    votes = read(text, winner="w_name", loser="l_name", dyad_features=["{}_age", "{}_hand"])
    assert features(votes) == {(0, "x"): [21, 1, 0], (0, "y"): [34, 0, 1]}


def test_counts_become_weights(read):
    text = "i,j,w,l,t,both_bad,k,x\na,b,3,0,2,1,1,5\nb,c,1,4,0,0,2,6\n"
    options = {"sides": ["i", "j"], "weight": "k", "context_features": "x"}
    rankings = read(text, counts=["w", "l", "t", "both_bad"], **options)
    assert orders(rankings) == ["a>b", "a=b", "a=b", "b>c", "c>b"]
    assert rankings.weights.tolist() == [3, 2, 1, 2, 8]
    assert rankings.contexts.ravel().tolist() == [5, 5, 5, 6, 6]
    with pytest.warns(UserWarning, match="'both_bad' is not used.*counts="):
        read(text, counts=["w", "l"], **options)


@pytest.mark.parametrize(
    ("text", "options", "reason"),
    [
        ("winner,loser,n,x\na,b,4,1\nc,c,6,2\nb,a,2,3\n", {}, "in which an item meets itself"),
        ("left,right,winner,n,x\na,b,left,4,1\na,c,,6,\na,b,right,2,3\n", {}, "without a result"),
        ("first,second,n,x\na,b,4,1\n,,6,\nb,a,2,3\n", {}, "without any ranked item"),
        ("ordering,n,x\na>b,4,1\n,,2\nb>a,2,3\n", {"unranked": "below"}, "without any ranked item"),
    ],
)
def test_weights_and_features_follow_the_rows_that_are_kept(read, text, options, reason):
    with pytest.warns(UserWarning, match=f"skipped 1 row {reason}, first on line 3"):
        rankings = read(text, weight="n", context_features="x", **options)
    assert orders(rankings) == ["a>b", "b>a"]
    assert (rankings.weights.tolist(), rankings.contexts.tolist()) == ([4, 2], [[1], [3]])


MARKS = "id,T1_1,T1_2,T1_3,T1_4,T2_1,T2_2,T2_3,T2_4,shown_T1,shown_T2\n"
MARKS += "p,{0},{2},{1},,,{0},{2},{1},1|2|3,4|3|2\nq,{2},{1},,{0},{1},,{0},{2},1|2|4,1|3|4\n"
TASKS = {"marks": "T{task}_{}", "ranking": "id"}
PICKS = "id,T1_a,T1_b,T1_c,T1_best,T1_worst,T2_a,T2_b,T2_c,T2_best,T2_worst\n"
PICKS += "p,1,2,3,{},{},4,3,2,{},{}\nq,1,2,4,{},{},1,3,4,{},{}\n"
SLOTS = {"best": "T{task}_best", "worst": "T{task}_worst", "ranking": "id"}
SHOWN = ["T{task}_a", "T{task}_b", "T{task}_c"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (
            MARKS.format(2.0, 1.0, ""),
            {"shown": "shown_T{task}", "codes": {2: "best", 1: "worst"}, **TASKS},
        ),
        (MARKS.format("Most liked", "Least liked", ""), {"shown": "shown_T{task}", **TASKS}),
        (MARKS.format(1, -1, 0), TASKS),
        (MARKS.format("Best", "Worst", -99), TASKS),
        (PICKS.format(*"13244231"), {"shown": SHOWN, **SLOTS}),
        (PICKS.format(*"ACCACBBA"), {"shown": "T{task}_*", **SLOTS}),
        (
            PICKS.format(*"13313221"),
            {"shown": SHOWN, "codes": dict(zip("123", "abc", strict=True)), **SLOTS},
        ),
        (
            "id,b1,w1,s1,b2,w2,s2\np,1,3,1;2;3,2,4,2;3;4\nq,4,2,1;2;4,3,1,1;3;4\n",
            {"best": "b{}", "worst": "w{}", "shown": "s{}", "ranking": "id"},
        ),
        (
            "id,C1_1,C1_2,C1_3,C2_1,C2_2,C2_3,1.1_MD,1.2_MD,1.3_MD,2.1_MD,2.2_MD,2.3_MD\n"
            "p,1,,-1,-1,,1,1,2,3,4,3,2\nq,,-1,1,-1,1,,1,2,4,1,3,4\n",
            {"marks": "C{task}_{}", "shown": "{task}.{}_MD", "ranking": "id"},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore:.*could be a position")
def test_best_and_worst_of_many_tasks(read, text, options):
    rankings = read(text, **options)
    assert orders(rankings) == ["1>2>3", "2>3>4", "4>1>2", "3>4>1"]
    assert list(rankings.names) == ["p / 1", "p / 2", "q / 1", "q / 2"]
    assert rankings.context_index[::3].tolist() == [0, 0, 1, 1]


def test_qualtrics_names_the_items_of_each_task(read):
    labels = [
        *(f"Set 1 - {name}" for name in ("Tea", "Mate", "Milk")),
        *(f"Set 2 - {name}" for name in ("Milk", "Cola", "Tea")),
    ]
    text = f"ResponseId,Q1_1,Q1_2,Q1_3,Q2_1,Q2_2,Q2_3,age\nResponse ID,{','.join(labels)},Age\n"
    text += "R_1,Most,,Least,,Most,,30\nR_2,,,,Least,,Most,40\n"
    with pytest.warns(UserWarning, match="skipped 1 task without an answer, first on line 4"):
        rankings = read(text, marks="Q{task}_{}", context_features="age")
    assert orders(rankings) == ["Tea>Mate>Milk", "Cola>Milk=Tea", "Tea>Cola>Milk"]
    assert rankings.contexts[rankings.context_index[::3], 0].tolist() == [30, 30, 40]


def test_features_of_many_tasks(read):
    text = "c1,c2,price1_x,price1_y,price2_x,price2_y\nx,y,1,2,3,4\n"
    rankings = read(text, choices="c{task}", dyad_features="price{task}_{}")
    assert orders(rankings) == ["x>y", "y>x"]
    assert features(rankings) == {(0, "x"): [1], (0, "y"): [2], (1, "x"): [3], (1, "y"): [4]}
    text = "item_a,item_b,item_c,best,price_a,price_b,price_c\nx,y,z,2,1,2,3\nz,x,,1,4,5,\n"
    rankings = read(text, best="best", shown="item_*", dyad_features="price_{}")
    assert orders(rankings) == ["y>x=z", "z>x"]
    assert features(rankings)[1, "x"] == [5]


def test_ballots(read):
    text = "1st Choice,2nd Choice,3rd Choice\nElm,Elm,Elm\nAsh,Oak,Ash\novervote,Oak,undervote\n"
    options = {"unranked": "unobserved", "repeats": "first"}
    with pytest.warns(UserWarning, match="'overvote', 'undervote' counts as no choice.*blank="):
        assert orders(read(text, **options)) == ["Elm", "Ash>Oak", "Oak"]
    with pytest.raises(ValueError, match=r"line 2: item 'Elm'.*repeats='first'"):
        read(text, blank=["overvote", "undervote"], unranked="below")


def test_ballots_in_other_layouts(read):
    options = {"repeats": "first", "blank": "undervote", "unranked": "unobserved"}
    long = "ranking,rank,item\n1,4,Ann\n1,3,Bob\n1,2,undervote\n1,1,Ann\n"
    for text in long, "ordering\nAnn>undervote>Bob>Ann\n":
        assert orders(read(text, **options)) == ["Ann>Bob"]
    floats = "first,second,third\n1,2,3.0\n2,3,\n3,1,99.0\n"
    assert orders(read(floats, blank=99, unranked="below")) == ["1>2>3", "2>3", "3>1"]


def test_an_opt_out_has_no_features(read):
    with pytest.warns(UserWarning, match="'none' has no column for 'price', which counts as 0"):
        rankings = read(
            "y,price1,price2\n3,5,6\n", choices="y", dyad_features="price{}", codes={3: "none"}
        )
    assert orders(rankings) == ["none>1=2"]
    assert features(rankings) == {(0, "none"): [0], (0, "1"): [5], (0, "2"): [6]}


@pytest.mark.filterwarnings("ignore:.*skipped")
@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("m_x,m_y,m_z,m_w\n1,-1,0,\n,1,0,-1\n1,-1,,\n,,1,-1\n", {"marks": "m_{}"}),
        ('ordering\n"Li, J>Lee"\n"Lee>Li, J"\n"Li, J"\n"Li, J"\n', {"unranked": "below"}),
        ("team1,team2,winner\n3,4,1\n4,3,2\n1,2,1\n2,1,1\n", {}),
        ("a,b,winner\nx,y,0.5\nx,y,1\nx,z,\nz,y,\nz,y,0\n", {}),
        ("ranking,item,chosen\n1,0,2\n1,2,2\n2,0,1\n2,1,1\n3,0,0\n3,1,0\n", {}),
    ],
)
def test_later_pieces_are_read_as_the_first_was(read, tmp_path, text, options):
    whole = read(text, **options)
    paths = dyad.convert(tmp_path / "data.csv", tmp_path / "shards", shard_rows=2, **options)
    assert [order for path in paths for order in orders(dyad.Rankings.load(path))] == orders(whole)


def test_pieces_that_disagree_are_refused(tmp_path):
    (path := tmp_path / "data.csv").write_text("m_x,m_y,m_z,m_w\n1,-1,,\n1,-1,0,\n")
    with pytest.raises(ValueError, match=r"line 3.*differ on whether a blank.*larger pieces"):
        dyad.convert(path, tmp_path / "shards", shard_rows=1, marks="m_{}")


def test_a_row_for_each_seed(read):
    text = "set,algo,seed,acc,secs\ns,a,1,.9,2\ns,b,1,.7,1\ns,a,2,.1,4\ns,b,2,.6,3\ns,b,3,,\n"
    options = {"ranking": "set", "item": "algo", "score": "acc", "unranked": "unobserved"}
    with pytest.raises(ValueError, match=r"line 4.*another 'seed'.*repeats='mean'"):
        read(text, **options)
    mean = read(text, repeats="mean", dyad_features="secs", **options)
    assert_allclose(mean.to_frame()["score"], [0.65, 0.5])
    assert features(mean) == {(0, "a"): [3], (0, "b"): [2]}
    assert orders(read(text, repeats="first", **options)) == ["a>b"]
    with pytest.warns(UserWarning, match="line 6, column 'acc': 1 blanks are left out"):
        read(text, repeats="mean", **options | {"unranked": "below"})


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LONG.format(1, 0), {"chosen": "pick", **BY_DYAD}, "line 6.*chosen, but not available"),
        (LONG.format(0, 2), {"chosen": "pick", **BY_DYAD}, "line 3.*'2' is neither yes nor no"),
        ("ranking,item,chosen\n1,a,1\n1,b,0\n", {"rank": "chosen"}, "pass chosen='chosen' instead"),
        (WIDE.format("car", "car"), BY_ROW, "line 3.*'car' is chosen, but not available"),
        (WIDE.format(1, 2), BY_ROW, "line 2.*'2' is none of the alternatives.*codes="),
        (WIDE.format(0, 2), {"codes": {2: "car"}, **BY_ROW}, "line 3.*'0' has no meaning.*blank="),
        (WIDE.format("bus", "tram"), BY_ROW, "'tram' is none of the alternatives"),
        (
            "mode,av_car,av_bus\ncar,1,1\nbuss,1,1\n",
            {"choices": "mode", "available": "av_{}"},
            "'buss'",
        ),
        ("ranking,item,chosen\n1,1,2\n1,2,2\n1,3,1\n", {}, "'2' is neither yes nor no"),
        (matches("1", "0", "1"), {}, "line 2, column 'winner'.*codes="),
        (matches("Oak", "Oak", "Oak"), {}, "line 3.*'Oak' names none of this row's items"),
        (matches("model_a", "tie", "model_b"), {"loser": "model_b"}, "names other columns.*sides="),
        (matches("1,", "1,1", "0,0", header="a,b,a_score,b_score"), {}, "only the other side"),
        (matches("1,-1", "1,1", "0,0", header="a,b,x,y"), {"counts": ["x", "y"]}, "a count must"),
        (matches("a", "a", "a"), {"dyad_features": "winner"}, r"write \{\} for the item or side"),
        (MARKS.format(2, 1, ""), TASKS, "line 2, column 'T1_1'.*codes="),
        (MARKS.format(1, -1, ""), {"shown": "shown_T1", **TASKS}, "marked, but was not shown"),
    ],
)
def test_faults_are_named(read, text, options, message):
    with pytest.raises(ValueError, match=f"data.csv.*{message}"):
        read(text, **options)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (
            LONG.format(0, 1),
            {"ranking": "task", "item": "mode", "chosen": "pick"},
            "'av'.*available=",
        ),
        ("ranking,item,y\n1,a,1\n1,b,0\n", {"rank": "y"}, "only 0 and 1.*chosen='y'"),
        ("ranking,item,chosen\n1,a,1\n1,b,1\n2,a,1\n2,b,0\n", {}, "several chosen"),
        (
            "person,task,y,x\n1,1,1,1\n1,1,0,2\n1,2,1,3\n1,2,0,4\n2,1,1,5\n2,1,0,6\n",
            {"ranking": "task", "score": "y", "dyad_features": "x"},
            "line 6, column 'task': id 1 comes again.*ranking=",
        ),
        ("winner,loser,is_tie\na,b,1\n", {}, "'is_tie' is not used, and its ties count as wins"),
        (MARKS.format(1, -1, ""), TASKS, "all items count as shown.*shown="),
        (
            "best,worst,s\na,a,a|b\na,b,a|b\n",
            {"best": "best", "worst": "worst", "shown": "s"},
            "both",
        ),
    ],
)
def test_doubts_are_named(read, text, options, message):
    with pytest.warns(UserWarning, match=message):
        read(text, **options)


def test_published_choice_models(shared):
    folder, attributes = shared.folder / "choice", ["pf", "cl", "loc", "wk", "tod", "seas"]
    offers = dyad.read(
        folder / "electricity.csv.gz", ranking="chid", chosen="choice", dyad_features=attributes
    )
    model = dyad.BilinPL(alpha=0).fit(offers)
    assert model.log_likelihood(offers) == pytest.approx(-4958.649, abs=1e-3)

    options = {"ranking": "obs", "item": "alt", "chosen": "chosen", "available": "av"}
    trips = dyad.read(folder / "swissmetro_long.csv.gz", dyad_features=["time", "cost"], **options)
    table = dyad.BilinPL(alpha=0).fit(trips).summary(reference="SM", robust=True)
    reference = json.loads((folder / "reference" / "swissmetro_mnl.json").read_text())
    names = {"CAR": "asc_car", "TRAIN": "asc_train"}
    assert table.attrs["log_likelihood"] == pytest.approx(-5331.252, abs=1e-3)
    assert table.rename(names).coef.to_dict() == pytest.approx(reference["estimates"], abs=1e-4)
    assert table.rename(names).std_err.to_dict() == pytest.approx(reference["std_err"], rel=1e-3)

    with pytest.warns(UserWarning, match="skipped 9 rows"):
        wide = dyad.read(
            folder / "swissmetro_wide.csv.gz",
            choices="CHOICE",
            codes={1: "TRAIN", 2: "SM", 3: "CAR"},
            blank=0,
            available="{}_AV",
            dyad_features=["{}_TT", "{}_CO"],
            context_features=["PURPOSE", "GA"],
        )
    assert len(wide) == 10_719
    # Biogeme's sample: commuters and business trips, and no rail fare with a season ticket.
    sample = wide[np.isin(wide.contexts[:, 0], [1, 3])]
    assert orders(sample) == orders(trips)
    times = {key: time / 100 for key, (time, _) in features(sample).items()}
    assert times == pytest.approx({key: time for key, (time, _) in features(trips).items()})


def tally(rankings):
    """Return the weight of each ordering."""
    counts = Counter()
    weights = np.ones(len(rankings)) if rankings.weights is None else rankings.weights
    for order, weight in zip(orders(rankings), weights, strict=True):
        counts[order] += weight
    return counts


@pytest.mark.parametrize(
    ("name", "options", "n_votes", "n_ties"),
    [
        ("arena/battles.csv.gz", {}, 26_919, 8_012),
        ("arena/llmfao.csv.gz", {"dyad_features": "len_{}"}, 8_931, 3_471),
        (
            "arena/pair_counts_2024.csv.gz",
            {"counts": ["*_wins", "ties", "both_bad"]},
            1_670_250,
            None,
        ),
        ("choice/pudding.csv", {"sides": ["i", "j"], "counts": ["w_ij", "w_ji", "t_ij"]}, 745, 202),
    ],
)
def test_published_votes(shared, name, options, n_votes, n_ties):
    counts, frame = tally(dyad.read(shared.folder / name, **options)), shared.csv(name)
    assert counts.total() == n_votes
    ties = sum(weight for order, weight in counts.items() if ">" not in order)
    assert ties == (n_ties or frame[["ties", "both_bad"]].sum(axis=None))
    if "winner" in frame:
        a, b = frame.columns[frame.columns.isin(frame.winner)]
        for winner, loser in (a, b), (b, a):
            won = frame[frame.winner == winner]
            counts.subtract(won[winner] + ">" + won[loser])
        assert all(">" not in order for order in +counts | -counts)


def test_published_best_and_worst(shared):
    long = dyad.read(
        shared.folder / "choice/maxdiff.csv.gz",
        ranking=["id", "block"],
        item="issue",
        score="value",
    )
    assert len(long) == 350 * 13
    frame = shared.csv("choice/maxdiff.csv.gz")
    frame["column"] = "B" + frame.block.astype(str) + "_" + frame.issue
    wide = dyad.read(frame.pivot(index="id", columns="column", values="value"), marks="B{task}_{}")
    assert tally(wide) == tally(long)

    beans = dyad.read(
        shared.folder / "choice/beans.csv.gz", best="best", worst="worst", shown="variety_*"
    )
    assert len(beans) == 842
    assert orders(beans)[0] == "PM2 Don Rey>SJC 730-79>BRT 103-182"


def test_a_position_beside_a_choice_is_not_silently_the_rank(read):
    text = "ranking,item,position,chosen\n1,a,1,0\n1,b,2,1\n"
    with pytest.warns(UserWarning, match="read from 'position', and not from 'chosen'"):
        read(text)
    assert orders(read(text, chosen="chosen")) == ["b>a"]
    assert orders(read(text, rank="position")) == ["a>b"]


def test_an_initial_that_may_be_a_draw_needs_its_meaning(read):
    text, options = "dire,radiant,won\np,q,D\nq,p,R\n", {"sides": ["dire", "radiant"]}
    with pytest.raises(ValueError, match=r"line 2.*'D'"):
        read(text, outcome="won", **options)
    assert orders(read(text, outcome="won", codes={"D": "dire"}, **options)) == ["p>q", "p>q"]


def test_all_tasks_share_columns_of_availability_and_of_features(read):
    text = "c1,c2,bus_AV,car_AV,rail_AV,cost_bus,cost_car,cost_rail\nbus,car,1,1,1,1,2,3\n"
    found = read(text, choices="c{task}", available="{}_AV", dyad_features="cost_{}")
    assert orders(found) == ["bus>car=rail", "car>bus=rail"]
    assert features(found)[1, "rail"] == [3]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("winner,loser\na,b\nb,BYE\n", {}),
        ("home,away,result\na,b,home\nb,BYE,home\n", {}),
        ("i,j,w,l\na,b,1,0\nBYE,b,0,1\n", {"sides": ["i", "j"], "counts": ["w", "l"]}),
    ],
)
def test_a_side_that_is_blank_is_no_item(read, text, options):
    with pytest.warns(UserWarning, match="skipped 1 row in which a side is blank"):
        found = read(text, blank="BYE", **options)
    assert (orders(found), list(found.item_names)) == (["a>b"], ["a", "b"])


def test_a_number_that_is_blank_is_no_item_in_a_list(read):
    found = read("o\n1>2>99\n2>1>3\n", ordering="o", blank=99, unranked="unobserved")
    assert orders(found) == ["1>2", "2>1>3"]
    text = "shown,best,worst\n11|14|12|0,11,12\n"
    assert orders(read(text, shown="shown", best="best", worst="worst", blank=0)) == ["11>14>12"]


def test_shards_impute_the_mean_of_the_whole_table(tmp_path):
    rows = [f"{k},{age},1,2\n" for k, age in enumerate(["", "", "", 10, 40, 40, 40, 40])]
    (path := tmp_path / "t.csv").write_text("id,age,a,b\n" + "".join(rows))
    options = {"ranking": "id", "ranks": ["a", "b"], "context_features": "age"}
    paths = dyad.convert(path, tmp_path / "shards", shard_rows=4, missing="impute", **options)
    fills = {dyad.Rankings.load(p)._encodings.contexts.columns[0].fill for p in paths}
    assert (len(paths) > 1, fills) == (True, {34})


def test_shards_keep_a_logs_times(tmp_path):
    (path := tmp_path / "l.csv").write_text("user,item,time\n1,a,1\n1,b,4\n2,a,2\n2,c,3\n")
    (shard,) = dyad.convert(path, tmp_path / "shards", time="time")
    found, expected = (
        train_test_split(data, hold_out="time", test_size=0.25)[1]
        for data in (dyad.Rankings.load(shard), dyad.read(path, time="time"))
    )
    assert orders(found) == orders(expected)
