"""Formulas: against other programs, against hand-built features, and through every method."""

import json
import pickle
import zipfile
from importlib.resources import files

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone

import dyad
import dyad.distributed
from dyad import BilinPL, IdentifiabilityWarning, JointPL, LinPL, Rankings
from dyad.cli import main
from dyad.rankings.formula_syntax import parse
from dyad.solvers.checkpoint import Checkpoint

KINDS = [BilinPL, LinPL, JointPL]
RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame(
    {
        "age": RNG.uniform(18, 70, 150),
        "student": RNG.integers(0, 2, 150),
        "city": RNG.choice(["Bonn", "Köln", "Ulm"], 150),
        "net income": RNG.uniform(1, 5, 150),
        "unused": RNG.normal(size=150),
    },
    pd.Index([f"p{i:03}" for i in range(150)], name="person"),
)
DRINKS = pd.DataFrame(
    {
        "price": [2.0, 2.5, 3.1, 3.4, 4.0, 4.8, 1.5, 2.8],
        "roast": ["dark", "light", "medium", "dark", "light", "medium", "dark", "light"],
        "organic": [0, 1, 1, 0, 0, 1, 1, 0],
    },
    pd.Index(list("abcdefgh"), name="drink"),
)
LONG = PEOPLE.reset_index().merge(DRINKS.reset_index(), how="cross")
LONG["wait"] = RNG.uniform(0, 2, len(LONG))
LONG["score"] = RNG.gumbel(size=len(LONG)) - LONG.price * (0.3 + LONG.student) - LONG.wait
LONG["rank"] = LONG.groupby("person").score.rank(ascending=False)
IN_W = "(price + roast) * (student + bs(age, df=4))"
MIXED = "roast + price + price:city + organic:cr(age, df=3) + I(price / `net income`)"
LABELS = "item + item:student + price:poly(age, 2)"
FORMULAS = [IN_W, MIXED, LABELS]


def read(table=LONG, people=PEOPLE, drinks=DRINKS, **options):
    columns = table[["person", "drink", "rank", "wait"]]
    return dyad.read(
        columns, people, drinks, ranking="person", item="drink", rank="rank", **options
    )


DATA = read()


def centred(utilities):
    return utilities - utilities.mean(axis=1, keepdims=True)


def assert_matches(table, coef, errors, atol=1e-4):
    assert set(table.index) == set(coef)
    assert_allclose(table.coef[list(coef)], list(coef.values()), atol=atol)
    assert_allclose(table.std_err[list(errors)], list(errors.values()), atol=atol)


@pytest.mark.parametrize("kind", KINDS)
def test_game_against_mlogit(shared, kind):
    expected = shared.reference("game")["models"]["own_hours_age"]
    data = dyad.read(
        shared.csv("reference/game.csv"),
        ranking="person",
        item="platform",
        rank="rank",
        context_features=["hours", "age"],
        dyad_features="own",
    )
    model = kind(alpha=0, formula="own + platform + (hours + age):platform").fit(data)

    def renamed(values):
        return {
            name.replace(":", ":platform=").removeprefix("(Intercept):"): value
            for name, value in values.items()
        }

    assert model.log_likelihood(data) == pytest.approx(expected["loglik"], abs=1e-6)
    assert_matches(
        model.summary(reference="PC"), renamed(expected["coef"]), renamed(expected["se"])
    )


@pytest.mark.parametrize("kind", KINDS)
def test_salad_against_survival(shared, kind):
    expected = shared.reference("salad")
    options = {"ranking": "judge", "item": "salad", "rank": "rank"}
    table = shared.csv("reference/salad.csv")
    data = Rankings.from_frame(table, item_features=["acetic", "gluconic"], **options)
    acids = kind(alpha=0, formula="acetic + gluconic").fit(data).summary()
    assert_matches(acids, expected["covariates"]["coef"], expected["covariates"]["se"])
    worths = kind(alpha=0, formula="item").fit(data).summary().rename(lambda name: name[-1])
    assert_matches(worths, expected["item_worths"]["coef"], expected["item_worths"]["se"])


def test_swissmetro_against_xlogit(shared):
    expected = json.loads((shared.folder / "choice/reference/swissmetro_mnl.json").read_text())
    table = shared.csv("choice/swissmetro_long.csv.gz").query("av == 1")
    data = dyad.read(
        table, ranking="obs", item="alt", score="chosen", dyad_features=["time", "cost"]
    )
    names = {"item=CAR": "asc_car", "item=TRAIN": "asc_train"}
    model = BilinPL(alpha=0, formula="item + time + cost").fit(data)
    table = model.summary(reference="SM", robust=True).rename(names)
    assert_matches(table, expected["estimates"], expected["std_err"])


def test_the_bundled_files_give_the_hand_built_features():
    folder = files("dyad") / "data" / "ga_tsp"
    data = dyad.read(
        *(folder / f"{name}.csv" for name in ("results", "problems", "configurations")),
        ranking="problem",
        item="configuration",
        score="tour_length",
        lower_is_better=True,
    )
    formula = (
        "crossover / (crossover_rate + log(mutation_rate) + I(log(mutation_rate)**2))"
        " * (n_cities + landmarker_CX + landmarker_OX + landmarker_PMX)"
    )
    by_hand = dyad.datasets.load_ga_tsp()
    ours, theirs = BilinPL(alpha=1, formula=formula).fit(data), BilinPL(alpha=1).fit(by_hand)
    assert (ours.coef_.shape, ours.dyad_coef_.shape) == ((4, 12), (0,))
    assert_allclose(ours.utilities(data), theirs.utilities(by_hand), atol=1e-3)


@pytest.mark.parametrize(
    "formula",
    [
        *FORMULAS,
        "price:age",
        "price:age + organic",
        "roast:city + wait:item",
        "C(organic):C(wait > 1)",
    ],
)
def test_factorised_and_written_out_forms_agree(formula):
    data = read(dyad_features="wait")
    joint = JointPL(alpha=0, formula=formula).fit(data)
    for kind in BilinPL, LinPL:
        model = kind(alpha=0, formula=formula).fit(data)
        assert_allclose(*(centred(m.decision_function(data)) for m in (model, joint)), atol=1e-4)
        pd.testing.assert_frame_equal(model.summary(), joint.summary(), atol=1e-3)
    assert joint.summary().notna().all(axis=None)


@pytest.mark.parametrize("alpha", [0, 3, "auto"])
def test_no_term_sneaks_in(alpha):
    model = BilinPL(alpha=alpha, formula="price:age + organic:age + price:student").fit(DATA)
    coef = model.summary().coef
    assert list(coef.index) == ["price:age", "organic:age", "price:student"]
    columns = [LONG.price * LONG.age, LONG.organic * LONG.age, LONG.price * LONG.student]
    assert_allclose(model.decision_function(PEOPLE).ravel(), coef @ np.array(columns), atol=1e-9)


def test_transforms_agree_with_formulaic():
    from formulaic import model_matrix

    formula = (
        "bs(age, df=5):price + cr(price, df=3, constraints='center') + poly(wait, 2)"
        " + scale(log(age)):np.sqrt(price) + center(wait):student + {wait * (price > 3)}"
    )
    matrix = pd.DataFrame(model_matrix(formula + " - 1", LONG)).set_axis(LONG.index)
    table = LONG[["person", "drink", "rank"]].join(matrix)
    options = {"ranking": "person", "item": "drink", "rank": "rank"}
    written = Rankings.from_frame(table, dyad_features=list(matrix), **options)
    data = Rankings.from_frame(LONG, dyad_features=["age", "price", "wait", "student"], **options)
    ours, theirs = JointPL(alpha=1, formula=formula).fit(data), JointPL(alpha=1).fit(written)
    assert_allclose(ours.utilities(data), theirs.utilities(written), atol=1e-5)


def test_terms_in_item_are_linpl():
    people = PEOPLE[["age", "city"]]
    ours = BilinPL(alpha=2, formula="item * (age + city)").fit(DATA)
    theirs = LinPL(alpha=2).fit(read(people=people))
    assert_allclose(ours.coef_, theirs.coef_, atol=1e-7)


def test_names_and_references():
    formula = "price * student + roast + roast:C(organic) + I(city == 'Ulm'):price"
    model = BilinPL(alpha=0, formula=formula).fit(DATA)
    with pytest.warns(IdentifiabilityWarning, match=r"roast=medium:C\(organic\)=1"):
        table = model.summary()
    assert list(table.index) == [
        *("price", "price:student", "roast=light", "roast=medium"),
        *(f"roast={roast}:C(organic)=1" for roast in ("dark", "light", "medium")),
        "I(city == 'Ulm'):price",
    ]
    assert set(table.attrs["references"]) == {"roast=dark", "C(organic)=0"}


@pytest.mark.parametrize("formula", ["1 + price", "0 + price", "price - 1", "~ price", "`price`"])
def test_the_constant_changes_nothing(formula):
    model = BilinPL(alpha=0, formula=formula, fit_intercept=False).fit(DATA)
    assert_allclose(model.intercept_, BilinPL(alpha=0, formula="price").fit(DATA).intercept_)


def test_an_imputed_column_is_one_name():
    people = PEOPLE.assign(age=PEOPLE.age.mask(PEOPLE.unused > 1))
    model = BilinPL(alpha=0, formula="price + price:(age + log(age))")
    table = model.fit(read(people=people, missing="impute")).summary()
    assert list(table.index) == ["price", "price:age", "price:age=(missing)", "price:log(age)"]
    assert np.isfinite(model.decision_function(pd.DataFrame({"age": [np.nan, 30]}))).all()


def test_terms_of_the_context_alone():
    with pytest.warns(UserWarning, match="'age' can have no effect"):
        model = BilinPL(formula="price * student + age").fit(DATA)
    assert model.predict(PEOPLE[["student"]]).shape == (150, 8)
    lists = [[(i, i % 8), (i + 1, (i + 3) % 8)][:: 1 - 2 * (i % 3 == 0)] for i in range(149)]
    contexts, items = (t.reset_index(drop=True) for t in (PEOPLE[["age"]], DRINKS[["price"]]))
    varying = Rankings.from_dyads(lists, contexts=contexts, items=items)
    fits = [kind(alpha=0, formula="price * age").fit(varying) for kind in (BilinPL, JointPL)]
    assert list(fits[0].summary().index) == ["price", "age", "price:age"]
    assert_allclose(*(fit.summary().coef for fit in fits), atol=1e-5)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("price:agee", "'price:agee' names 'agee', which is no column; the nearest is 'age'"),
        ("log(organic)", r"'log\(organic\)' is not finite for item 'a', where organic is 0"),
        ("price:bs(log(student), df=4)", "not finite for context 'p0.*student is 0"),
        ("I(price / student)", "for item '.' in context 'p0"),
        ("rank ~ price", "left-hand side 'rank'"),
        ("age", "can have no effect"),
        ("1", "has no term"),
        ("", "has no term"),
        ("price +", "cannot be read"),
        ("price | age", "cannot be read"),
        ("log(price", "cannot be read"),
        (".", "name its columns"),
        ("2:price", "names no column"),
        ("log(roast)", "'roast' is a category"),
        ("I(roast == 'Dark')", "no level 'Dark'"),
        ("I(price^2)", r"with \*\*"),
        ("log(bs(price))", "several columns"),
        ("bs(price, df=1)", r"'bs\(price, df=1\)' fails"),
        ("bs(price, df=10**9)", "plain number"),
        ("bs(price, _state=1)", "takes one column"),
        ("log(price, price)", "takes 1"),
        ("print(price)", "it calls 'print'"),
        ("np.load(price)", "it calls 'np.load'"),
        ("I(price.real)", "backticks"),
        ("I([x for x in price])", "is no column"),
        ("(price + age + roast + city)**10", "too many terms"),
    ],
)
def test_errors(formula, message):
    with pytest.raises(ValueError, match=message):
        BilinPL(formula=formula).fit(DATA)


def test_errors_about_tables():
    with pytest.raises(ValueError, match="both the context features and the item features"):
        BilinPL(formula="price").fit(read(people=PEOPLE.assign(price=1.0)))
    with pytest.raises(ValueError, match="item features have no names"):
        BilinPL(formula="price").fit(dyad.datasets.make_dyad_ranking())
    anonymous = Rankings.from_frame(LONG, ranking="person", rank="rank", dyad_features=["wait"])
    with pytest.raises(ValueError, match="no ids"):
        JointPL(formula="item + wait").fit(anonymous)
    assert JointPL(formula="log(wait)").fit(anonymous).predict(anonymous).shape == (150, 8)
    with pytest.raises(ValueError, match=r"lacks columns.*'age'"):
        BilinPL(formula=MIXED).fit(DATA).predict(PEOPLE.drop(columns="age"))
    with pytest.raises(ValueError, match="member of an ensemble"):
        dyad.EnsemblePL(estimators=[BilinPL(formula="price"), BilinPL()]).fit(DATA)


def test_a_long_sum():
    names = [f"x{j}" for j in range(1200)]
    assert parse(f"price * ({' + '.join(names)})").names == ["price", *names]


def test_a_column_called_item_is_that_column():
    model = BilinPL(formula="item").fit(read(drinks=DRINKS.rename(columns={"price": "item"})))
    assert list(model.summary().index) == ["item"]


def test_a_data_frame_of_contexts_may_hold_categories():
    X, y = PEOPLE.assign(note=None), read(people=None)
    for formula, frame in (MIXED, X), ("price", X[["note"]]):
        ours = BilinPL(alpha=1, formula=formula).fit(frame, y)
        theirs = BilinPL(alpha=1, formula=formula).fit(DATA)
        assert_allclose(ours.decision_function(frame), theirs.decision_function(DATA), atol=1e-6)
        assert ours.score(frame, y) == pytest.approx(theirs.score(DATA))


# Beside item effects, only the penalty determines the effect of a price that each item keeps.
@pytest.mark.parametrize("item_effects", [False, True])
@pytest.mark.parametrize("formula", FORMULAS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_method_works_from_raw_tables(kind, formula, item_effects, tmp_path):
    model = kind(alpha=1, formula=formula, item_effects=item_effects).fit(DATA)
    X = PEOPLE.drop(columns="unused")
    U = model.decision_function(X)
    assert_allclose(U[DATA.context_index, DATA.item_index], model.utilities(DATA), atol=1e-9)
    assert_allclose(model.decision_function(DATA), U)
    assert_allclose(model.decision_function(X[:2], DRINKS[::-1]), U[:2, ::-1], atol=1e-9)
    assert_allclose(model.decision_function(X[5:6], ["c", "a"]), U[5:6, [2, 0]], atol=1e-9)
    assert_array_equal(model.top_k(X, 2)[0], np.argsort(-U)[:, :2])
    assert_array_equal(model.predict(X).argmin(axis=1), U.argmax(axis=1))
    assert list(model.distribution(X).item_names) == list(DRINKS.index)
    assert_allclose(model.shares().share, model.predict_proba(X).mean(axis=0))
    dearer = DRINKS.assign(price=DRINKS.price + (DRINKS.index == "a"))
    shares = model.shares(items=dearer, baseline=DRINKS)
    assert_allclose(shares.share, model.predict_proba(X, dearer).mean(axis=0))
    assert shares.change["a"]

    model.save(tmp_path / "model")
    for copy in dyad.load(tmp_path / "model"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.decision_function(X), U)
        pd.testing.assert_frame_equal(copy.summary(DATA), model.summary())
    assert clone(model).partial_fit(DATA[:80]).partial_fit(DATA[80:]).score(DATA) > 0.2


@pytest.mark.filterwarnings("ignore::dyad.DegenerateMapWarning")
@pytest.mark.parametrize("formula", FORMULAS)
def test_unfold(formula):
    fitted = dyad.unfold(BilinPL(formula=formula).fit(DATA), PEOPLE[:20], max_iter=5000)
    assert list(fitted.item_names_) == list(DRINKS.index)


def test_vectors():
    for formula, effects in (IN_W, False), (IN_W, True), ("item * age", False):
        model = BilinPL(formula=formula, item_effects=effects).fit(DATA)
        U = model.query_vectors(PEOPLE) @ model.item_vectors(DRINKS).T
        assert_allclose(U, model.decision_function(PEOPLE), atol=1e-9)
    with pytest.raises(ValueError, match="'organic' of the formula became dyad features"):
        BilinPL(formula="price * city + organic").fit(DATA).item_vectors()


def test_new_items():
    new = pd.concat([DRINKS, DRINKS[:1].rename({"a": "z"})])
    model = BilinPL(formula=MIXED, item_effects=True).fit(DATA)
    U = model.decision_function(PEOPLE, new)
    assert_allclose(U[:, 0] - U[:, -1], model.item_effects_[0], atol=1e-9)
    for kind in KINDS:
        model = kind(alpha=1, formula="item * student").fit(DATA)
        with pytest.warns(IdentifiabilityWarning, match="1 of these items are new"):
            U = model.decision_function(PEOPLE, new)
        assert_allclose(U[:, -1], U[:, :-1].mean(axis=1), atol=1e-5)


@pytest.mark.parametrize("formula", FORMULAS)
def test_partial_fit_takes_new_items(formula):
    model = BilinPL(formula=formula).fit(read(LONG[LONG.drink != "h"], drinks=DRINKS[:-1]))
    model.partial_fit(DATA)
    assert model.n_items_ == (8 if formula == LABELS else 7)
    assert model.predict(PEOPLE, DRINKS).shape == (150, 8)
    assert model._is_sound()


@pytest.mark.parametrize("formula", FORMULAS)
def test_open_tails(formula):
    lists = read(LONG[LONG["rank"] <= 3], unranked="below")
    tied = read(LONG.assign(rank=LONG["rank"].clip(upper=4)))
    assert lists._arrays.open_tail
    fits = [BilinPL(alpha=1, formula=formula).fit(data) for data in (lists, tied)]
    assert_allclose(*(fit.decision_function(PEOPLE) for fit in fits), atol=1e-5)
    assert fits[0].log_likelihood(lists) == pytest.approx(fits[1].log_likelihood(tied))


def test_many_levels_stay_sparse():
    n = 3000
    items = pd.DataFrame({"price": RNG.uniform(1, 2, n), "shop": np.arange(n) // 2})
    pairs = Rankings.from_pairs(np.arange(n), (np.arange(n) + 7) % n, items=items)
    model = BilinPL(alpha=1, formula="C(shop) + C(shop):price").fit(pairs)
    assert sparse.issparse(model._schema.items.values)
    first, slope = model.intercept_.reshape(2, -1)[:, items.shop]
    assert_allclose(model.decision_function()[0], first + slope * items.price, atol=1e-9)


SHARDED = "roast + price * log(age) + wait:student"


def test_shards_and_checkpoints(tmp_path, monkeypatch):
    data, path = read(dyad_features="wait"), tmp_path / "checkpoint"
    data.save_shards(tmp_path / "shards", 3)
    model = BilinPL(alpha=1, formula=SHARDED, item_effects=True)
    expected = clone(model).fit(data).utilities(data)
    with monkeypatch.context() as patch:
        patch.setattr(Checkpoint, "finish", lambda self: None)
        clone(model).fit(tmp_path / "shards", checkpoint=path)
    with pytest.raises(ValueError, match="other data or parameters"):
        BilinPL(alpha=1, formula="price").fit(tmp_path / "shards", checkpoint=path)
    assert_allclose(
        model.fit(tmp_path / "shards", checkpoint=path).utilities(data), expected, atol=1e-4
    )


def test_dask():
    distributed = pytest.importorskip("distributed")
    data, model = read(dyad_features="wait"), BilinPL(alpha=1, formula=f"{MIXED} + wait")
    shards = [data[:70], data[70:]]
    with (
        dyad.distributed._local_cluster(1, 1) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        remote = dyad.distributed.fit(clone(model), shards, client)
    assert_allclose(remote.utilities(data), model.fit(shards).utilities(data), atol=1e-6)


@pytest.mark.parametrize("where", ["everywhere", "parameter", "text", "factor", "state"])
def test_an_edited_file_is_refused(tmp_path, where):
    path, trace = tmp_path / "model", tmp_path / "trace"
    BilinPL(formula="log(price) + price:scale(age)").fit(DATA).save(path)
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    header = json.dumps(json.loads(members["dyadrank.json"]))
    start = {"parameter": '"formula": "', "text": '"text": "', "factor": '"expression": "'}
    start, call = start.get(where, ""), f"open('{trace.as_posix()}', 'w')"
    edited = header.replace(f"{start}log(price)", start + call)
    if where == "state":
        edited = header.replace('"ddof": 1', '"ddof": "1"')
    assert edited != header
    with zipfile.ZipFile(path, "w") as archive:
        for name, raw in (members | {"dyadrank.json": edited}).items():
            archive.writestr(name, raw)
    with pytest.raises(ValueError, match="do not fit" if where == "state" else "calls 'open'"):
        dyad.load(path)
    assert not trace.exists()


def test_the_command_line_finds_the_columns(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    LONG.drop(columns="score").to_csv("long.csv", index=False)
    LONG.assign(price=LONG.price + (LONG.drink == "a")).to_csv("dearer.csv", index=False)
    PEOPLE[["student", "city"]].to_csv("people.csv")
    DRINKS.assign(price=DRINKS.price[::-1].to_numpy()).to_csv("offer.csv")
    layout = ["--ranking", "person", "--item", "drink", "--rank", "rank"]

    def run(*arguments):
        assert main(list(arguments)) == 0
        return capsys.readouterr()

    formula = ["--formula", "roast + price * student + wait"]
    said = run("fit", "long.csv", "-o", "m", *layout, *formula).err
    for line in (
        "context features: 'student'",
        "item features: 'roast', 'price'",
        "dyad features: 'wait'",
    ):
        assert line in said
    assert "price:student" in run("summary", "m", "long.csv", *layout).out
    assert run("rank", "m", "long.csv", *layout).out != run("rank", "m", "dearer.csv", *layout).out
    assert "change" in run("summary", "m", "long.csv", *layout, "--what-if", "dearer.csv").out
    assert "JointPL" in run("evaluate", "long.csv", *layout, *formula, "-m", "JointPL").out

    run("fit", "long.csv", "-o", "m", *layout, "--formula", "drink + price:student + organic:city")
    assert len(run("rank", "m", "--contexts", "people.csv", "--top", "1").out.splitlines()) == 151
    assert "change" in run("summary", "m", "--contexts", "people.csv", "--what-if", "offer.csv").out
    run("map", "m", "--contexts", "people.csv", "-o", "map.png")
