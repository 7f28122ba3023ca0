from dataclasses import replace

import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp

from dyadcore import low_rank
from dyadcore.arrays import RankingArrays, offsets_from
from dyadcore.low_rank import Factors, add_gradient, count_blocks, entry_utilities
from dyadcore.negatives import Deck

RULES = {"breslow": 0, "efron": 1}


def factors(rng, n_rows, n_items, depth, spread=1.0, dtype="f8"):
    shapes = (n_rows, depth), (n_items, depth), n_items
    return Factors(*((spread * rng.standard_normal(shape)).astype(dtype) for shape in shapes))


def loss(arrays, rows, model, ties=1, **options):
    to = Factors(np.zeros_like(model.left), np.zeros_like(model.right), np.zeros(len(model.bias)))
    nll = add_gradient(arrays, rows.astype(np.int32), model, ties, to, **options)
    return nll, np.concatenate([part.ravel() for part in vars(to).values()])


def choices(rng, n, n_items):
    return RankingArrays(np.arange(n + 1), rng.integers(n_items, size=n), n_items, open_tail=True)


@given(
    plain.seeds,
    st.sampled_from(["shared", "varying", "tails"]),
    st.sampled_from(list(RULES)),
    st.sampled_from([(1, "f8"), (20, "f8"), (1, "f4")]),
    st.sampled_from([1, 5, 19]),
)
def test_loss_equals_plain_numpy(seed, kind, ties, precision, depth):
    rng, has_tails = np.random.default_rng(seed), kind == "tails"
    data = plain.random_rankings(
        rng, 60, tied=True, weighted=True, r=1, contexts="shared" if has_tails else kind,
        unranked="below" if has_tails else "unobserved",
    )  # fmt: skip
    arrays, model = data._arrays, factors(rng, 5, 7, depth, *precision)
    rows, written = arrays.context, arrays.chunk()
    of_entries = written.entry_contexts()
    left, right = model.left.astype(float)[of_entries], model.right.astype(float)[written.items]
    u = np.sum(left * right, axis=1) + model.bias[written.items]
    nll, slopes, _ = plain.likelihood(u, data._replace(arrays=written), ties)
    to_left, to_right = np.zeros((5, depth)), np.zeros((7, depth))
    np.add.at(to_left, of_entries, slopes[:, None] * right)
    np.add.at(to_right, written.items, slopes[:, None] * left)
    expected = np.concatenate([to_left, to_right, np.bincount(written.items, slopes, 7)], None)

    tol = 1e-9 if precision[1] == "f8" else 1e-4
    assert_allclose(entry_utilities(arrays, rows.astype(np.int32), model, 1), u, tol, tol)
    for writes_tails in {False, has_tails}:
        found = loss(arrays, rows, model, RULES[ties], writes_tails=writes_tails)
        assert found[0] == pytest.approx(nll, rel=tol)
        assert_allclose(found[1], expected, atol=tol * np.abs(expected).max())


@pytest.mark.parametrize("n_negatives", [None, 20])
def test_gradient_equals_finite_differences(n_negatives):
    rng = np.random.default_rng(0)
    lengths = rng.integers(0, 6, 150)
    items = np.concatenate([rng.permutation(30)[:length] for length in lengths])
    arrays = RankingArrays(offsets_from(lengths), items, 30, open_tail=True)
    rows = rng.integers(4, size=150)
    negatives = n_negatives and Deck(rng.random(30), count_blocks(arrays), n_negatives).deal(rng)

    def at(theta):
        model = Factors(theta[:8].reshape(4, 2), theta[8:68].reshape(30, 2), theta[68:])
        return loss(arrays, rows, model, negatives=negatives)

    theta = rng.standard_normal(98)
    assert_allclose(at(theta)[1], plain.finite_differences(lambda t: at(t)[0], theta), atol=1e-5)


def test_a_sample_is_divided_by_its_chances_and_never_holds_the_chosen_item():
    rng = np.random.default_rng(0)
    arrays, model = choices(rng, 500, 200), factors(rng, 500, 200, 3, 0.5)
    negatives = Deck(np.exp(model.bias), count_blocks(arrays), 80).deal(rng)
    U, expected = model.left @ model.right.T + model.bias, 0
    for i, chosen in enumerate(arrays.items):
        rivals = np.setdiff1d(negatives.samples[i // low_rank.factors.BLOCK_ROWS], chosen)
        worths = np.append(U[i, rivals] - negatives.log_chances[rivals], U[i, chosen])
        expected += logsumexp(worths) - U[i, chosen]
    found = loss(arrays, np.arange(500), model, negatives=negatives)[0]
    assert found == pytest.approx(expected)
    assert found == pytest.approx(loss(arrays, np.arange(500), model)[0], rel=0.005)


@given(plain.seeds, st.integers(1, 60), st.integers(1, 20), st.integers(1, 70))
def test_a_deck_deals_each_item_its_share_and_none_twice(seed, n_items, n_blocks, size):
    rng = np.random.default_rng(seed)
    negatives = Deck(rng.pareto(0.7, n_items) * rng.integers(2), n_blocks, size).deal(rng)
    assert len(negatives.samples) == n_blocks
    assert np.all(np.diff(negatives.samples, axis=1) > 0)
    shares = np.bincount(negatives.samples.ravel(), minlength=n_items) / n_blocks
    assert_allclose(np.exp(negatives.log_chances), shares)


def test_threads_and_cuts_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    arrays, model = choices(rng, 3000, 40), factors(rng, 900, 40, 4)
    rows = np.sort(rng.integers(900, size=3000))
    negatives = Deck(np.ones(40), count_blocks(arrays), 10).deal(rng)
    whole = loss(arrays, rows, model, negatives=negatives)
    monkeypatch.setattr(low_rank, "_LEAST_TASK", 100)
    monkeypatch.setattr(low_rank, "_CALL", 300)
    arrays = replace(arrays, items=arrays.items.astype(np.int32))
    one, three = (loss(arrays, rows, model, negatives=negatives, n_threads=n) for n in (1, 3))
    assert_array_equal(one[1], three[1])
    assert_allclose(np.append(*one), np.append(*whole))
