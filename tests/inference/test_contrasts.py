"""The covariance, contrasts and willingness to pay."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import dyad
from dyad import BilinPL, IdentifiabilityWarning, JointPL, LinPL, PlackettLuce, Rankings
from dyad.models.linear import reports

FEATURES = ["price", "speed", "colour"]


def survey(slope=-0.5, n=900):
    """Return choices among three brands, in which students mind the price more."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "task": np.arange(n).repeat(3),
            "brand": np.tile(["a", "b", "c"], n),
            "student": rng.choice(["no", "yes"], n, p=[0.7, 0.3]).repeat(3),
            "price": rng.uniform(1, 6, 3 * n),
            "speed": rng.standard_normal(3 * n),
            "colour": rng.choice(["blue", "green", "red"], 3 * n),
        }
    )
    utility = slope * frame.price * (1 + (frame.student == "yes")) + frame.speed
    utility += 0.5 * (frame.colour == "red") + 0.3 * (frame.brand == "c")
    return frame.assign(score=utility + rng.gumbel(size=3 * n))


def read(frame, **options):
    options = {"dyad_features": FEATURES, "context_features": "student", **options}
    return dyad.read(frame, ranking="task", item="brand", score="score", **options)


def by_differences(model, ratio, **options):
    """Return a function of the coefficients, with the delta method's error."""
    coef, covariance = model.summary(**options).coef, model.covariance(**options)
    gradient = [
        (ratio(coef + step) - ratio(coef - step)) / 2e-6 for step in 1e-6 * np.eye(len(coef))
    ]
    return [ratio(coef), np.sqrt(gradient @ covariance @ gradient)]


@pytest.mark.parametrize("alpha", [0, "auto"])
@pytest.mark.parametrize(
    "options", [{}, {"robust": True}, {"cluster": np.arange(900) // 9, "reference": "b"}], ids=len
)
def test_the_covariance_and_unit_contrasts_agree_with_the_summary(alpha, options):
    model = LinPL(alpha=alpha).fit(read(survey()))
    summary, covariance = model.summary(**options), model.covariance(**options)
    assert list(covariance.index) == list(covariance.columns) == list(summary.index)
    assert covariance.attrs["errors"] == summary.attrs["errors"]
    assert_allclose(np.diag(covariance), summary.std_err**2)
    assert_frame_equal(model.contrast([{name: 1} for name in summary.index], **options), summary)


def test_tie_parameters_have_a_covariance_too():
    frame = survey()
    model = LinPL(ties="davidson").fit(read(frame.assign(score=frame.score.round())))
    assert_allclose(np.diag(model.covariance()), model.summary().std_err ** 2)
    assert_frame_equal(model.contrast({"log_tie2": 1}), model.summary().loc[["log_tie2"]])
    assert "log_tie2" not in model.willingness_to_pay("price").index


def test_a_contrast_is_the_summary_under_another_reference():
    model = LinPL(alpha=0, formula="item + price").fit(read(survey()))
    expected = model.summary(reference="b").loc[["item=c", "item=a"]]
    gaps = {"item=c": {"item=c": 1, "item=b": -1}, "item=a": {"item=a": 1, "item=b": -1}}
    for weights in gaps, pd.DataFrame(gaps).T:
        assert_frame_equal(model.contrast(weights), expected)
    found = model.contrast(pd.Series({"item=c": -1, "price": 0.5}))
    assert list(found.index) == ["- item=c + 0.5 price"]


@pytest.mark.parametrize("most_dense", [1, 99])
def test_gaps_across_groups_are_not_determined(monkeypatch, most_dense):
    monkeypatch.setattr(reports, "_MOST_DENSE_LABELS", most_dense)
    votes = Rankings.from_pairs([0, 1, 2, 3], [1, 0, 3, 2], weights=[30, 10, 10, 10])
    with pytest.warns(IdentifiabilityWarning):
        model = PlackettLuce(alpha=0).fit(votes)
    with pytest.warns(IdentifiabilityWarning, match="do not determine '2 - 0'"):
        table = model.contrast([{0: 1, 1: -1}, {2: 1, 3: -1}, {2: 1, 0: -1}])
    assert_allclose(table.coef, [np.log(3), 0, np.nan], atol=1e-6)
    assert_allclose(table.std_err**2, [1 / 7.5, 1 / 5, np.nan], rtol=1e-6)
    expected = [[1 / 7.5, 0, np.nan], [0, 1 / 5, np.nan], [np.nan] * 3]
    assert_allclose(model.covariance(), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"prise": 1}, "no coefficient 'prise'; the nearest is 'price'"),
        ({"price": "1"}, "must be a number"),
        ({"price": np.nan}, "is NaN"),
        ("price - speed", "a contrast is a dict"),
        ({}, "a contrast is a dict"),
    ],
)
def test_bad_contrasts(weights, message):
    with pytest.raises(ValueError, match=message):
        LinPL(alpha=1).fit(read(survey(n=50))).contrast(weights)


@pytest.mark.parametrize("kind", [LinPL, JointPL])
def test_a_price_that_depends_on_the_context(kind):
    frame = survey()
    model = kind(alpha=0, formula="item * student + price * student + speed + colour").fit(
        read(frame)
    )
    table = model.willingness_to_pay("price", robust=True)
    assert list(table.index) == ["item=b", "item=c", "speed", "colour=green", "colour=red"]
    by_level = model.willingness_to_pay("price", by="student", robust=True)
    share = np.mean(frame.student == "yes")
    for found, x in (table, share), (by_level.loc["no"], 0), (by_level.loc["yes"], 1):
        for name in "speed", "item=c", "colour=red":

            def ratio(coef, name=name, x=x):
                gain = coef[name] + x * coef.get(f"{name}:student=yes", 0)
                return -gain / (coef["price"] + x * coef["price:student=yes"])

            expected = by_differences(model, ratio, robust=True)
            assert_allclose(found.loc[name, ["wtp", "std_err"]], expected, rtol=1e-6)
    given = model.willingness_to_pay("price", pd.DataFrame({"student": ["yes"]}), robust=True)
    assert_frame_equal(given, by_level.loc["yes"])
    assert by_level.low["no", "speed"] < 2 < by_level.high["no", "speed"]


def test_item_features_with_and_without_a_formula(tmp_path):
    frame = survey()
    frame["speed"], frame["price"] = frame.speed.clip(-2, 2).round(), frame.price.round()
    frame["brand"] += frame.price.astype(str) + frame.speed.astype(str)
    rankings = read(frame, item_features=["price", "speed"], dyad_features=None)
    model = BilinPL(alpha=0).fit(rankings)
    written = BilinPL(alpha=0, formula="(price + speed) * student").fit(rankings)
    for options in {}, {"by": "student"}:
        table = model.willingness_to_pay("price", **options)
        assert_frame_equal(written.willingness_to_pay("price", **options), table, rtol=1e-4)
    for fitted in model, written:
        fitted.save(tmp_path / "model.dyad")
        loaded = dyad.load(tmp_path / "model.dyad")
        assert_frame_equal(loaded.willingness_to_pay("price"), fitted.willingness_to_pay("price"))


def test_a_price_that_does_not_deter():
    with pytest.warns(IdentifiabilityWarning, match="'price' cannot be told from 0"):
        table = LinPL(alpha=0).fit(read(survey(0))).willingness_to_pay("price")
    assert np.all((table.low == -np.inf) & (table.high == np.inf))
    with pytest.warns(UserWarning, match="a higher 'price' raises the utility"):
        table = LinPL(alpha=0).fit(read(survey(0.5))).willingness_to_pay("price")
    assert table.high["speed"] < 0


@pytest.mark.parametrize(
    ("formula", "price", "message"),
    [
        ("price + speed", "cost", "no item feature or dyad feature is called 'cost'"),
        ("colour + speed", "colour", "is a category"),
        ("log(price) + speed", "price", r"through 'log\(price\)'.*name one such term"),
        ("price * speed", "price", "through 'price:speed', so it has no single slope"),
        ("price", "price", "no attribute to pay for"),
    ],
)
def test_bad_prices(formula, price, message):
    with pytest.raises(ValueError, match=message):
        JointPL(formula=formula).fit(read(survey(n=50))).willingness_to_pay(price)


def test_electricity(shared):
    expected = pd.DataFrame(shared.reference("electricity_wtp", "choice")["estimates"]).T
    choices = dyad.read(
        shared.folder / "choice/electricity.csv.gz",
        ranking="chid",
        chosen="choice",
        dyad_features=["pf", "cl", "loc", "wk", "tod", "seas"],
    )
    table = JointPL(alpha=0).fit(choices).willingness_to_pay("pf").loc[expected.index]
    assert_allclose(table[["wtp", "std_err"]], expected[["wtp", "delta_se"]], rtol=1e-4)
    assert_allclose(table.high - table.low, 2 * 1.959964 * table.std_err, rtol=1e-6)


def test_an_item_is_no_price():
    with pytest.raises(ValueError, match="'b' is an item"):
        LinPL(alpha=1).fit(read(survey(n=60))).willingness_to_pay("b")
