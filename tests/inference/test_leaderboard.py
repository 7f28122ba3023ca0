"""Leaderboards against plain NumPy, against other programs, and against simulation."""

import pickle
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.special import expit
from scipy.stats import norm, rankdata, studentized_range

import dyad
from dyad import BilinPL, IdentifiabilityWarning, JointPL, LinPL, PlackettLuce, Rankings
from dyad.inference import ranks, scores
from dyad.models.linear import reports
from dyadcore import gaps

ELO, Z = 400 / np.log(10), norm.ppf(0.975)
COLUMNS = ["score", "low", "high", "rank", "rank_low", "rank_high", "n"]


def arena(n=1500, size=6, seed=0, draws=0.0):
    """Return votes in which the first side, longer answers and each topic's favourites gain."""
    rng, names = np.random.default_rng(seed), np.array([f"m{k}" for k in range(size)])
    a = rng.integers(size, size=n)
    b = (a + rng.integers(1, size, n)) % size
    topic, lengths = rng.choice(3, n, p=[0.5, 0.3, 0.2]), rng.integers(20, 500, (2, n))
    worths = np.linspace(1, -1, size) + 0.4 * rng.standard_normal((3, size))
    gap = worths[topic, a] - worths[topic, b] + 0.3 + 0.4 * np.log(lengths[0] / lengths[1])
    winner = np.where(rng.random(n) < expit(gap), "model_a", "model_b")
    return pd.DataFrame(
        {
            "model_a": names[a],
            "model_b": names[b],
            "winner": np.where(rng.random(n) < draws, "tie", winner),
            "topic": np.array(["code", "maths", "prose"])[topic],
            "judge": rng.integers(40, size=n),
            "len_a": lengths[0],
            "len_b": lengths[1],
        }
    )


def simulated(rng, worths, n):
    a = rng.integers(len(worths), size=n)
    b = (a + rng.integers(1, len(worths), n)) % len(worths)
    won = rng.random(n) < expit(worths[a] - worths[b])
    return np.where(won, a, b), np.where(won, b, a)


def plain(frame, model, alpha=0.0):
    """Return the votes' design, the inverse Hessian, and each vote's gradient."""
    names = list(model.item_names_)
    unit = pd.DataFrame(np.eye(len(names)), names)
    design = unit.loc[frame.model_a].to_numpy() - unit.loc[frame.model_b].to_numpy()
    p = expit(design @ model.coef_)
    won = frame.winner.map({"model_a": 1, "model_b": 0, "tie": 0.5}).to_numpy(float)
    hessian = design.T * p * (1 - p) @ design + alpha * np.eye(len(names))
    return design, np.linalg.pinv(hessian, hermitian=True), design * (won - p)[:, None]


def errors(board):
    return ((board.high - board.low) / (2 * Z)).sort_index().to_numpy()


def about_mean(covariance):
    centring = np.eye(len(covariance)) - 1 / len(covariance)
    return centring @ covariance @ centring


@pytest.mark.parametrize("alpha", [0, 3.0])
@pytest.mark.parametrize("kind", ["model-based", "sandwich", "clustered, 40 clusters"])
def test_intervals_are_about_the_mean(alpha, kind):
    frame = arena(draws=0.3)
    model = PlackettLuce(alpha=alpha, ties="half").fit(dyad.read(frame))
    design, inverse, gradients = plain(frame, model, alpha)
    options, expected = {"robust": False}, inverse
    if kind != "model-based":
        options = {} if kind == "sandwich" else {"cluster": frame.judge}
        units = (
            pd.DataFrame(gradients).groupby(options.get("cluster", frame.index)).sum().to_numpy()
        )
        meat = units.T @ units * len(units) / (len(units) - 1) + alpha * np.eye(6)
        expected = inverse @ meat @ inverse
    board = model.leaderboard(scale="logit", **options)
    assert list(board.columns) == COLUMNS
    assert board.attrs["errors"] == kind
    assert board.score.is_monotonic_decreasing
    assert_allclose(board.score.sort_index(), model.coef_, atol=1e-6)
    assert_allclose(errors(board), np.sqrt(about_mean(expected).diagonal()), rtol=1e-6)
    assert_array_equal(board.n.sort_index(), np.abs(design).sum(axis=0))
    elo = model.leaderboard(**options)
    assert_allclose(elo[COLUMNS[:3]], 1000 + ELO * board[COLUMNS[:3]])
    assert_frame_equal(elo[COLUMNS[3:]], board[COLUMNS[3:]])


def test_draws_are_votes_where_the_rule_counts_them():
    frame = arena(draws=0.3)
    for ties in "efron", "half", "davidson":
        board = PlackettLuce(ties=ties).fit(dyad.read(frame)).leaderboard()
        counted = frame[frame.winner != "tie"] if ties == "efron" else frame
        assert board.n.sum() == 2 * len(counted) == 2 * board.attrs["n_rankings"]
        assert board.attrs["errors"] == ("sandwich" if ties == "half" else "model-based")
        assert board.attrs["ties"] == ties


def test_a_newcomer_with_one_draw_may_be_anywhere():
    frame = arena(draws=0.3)
    frame.loc[len(frame)] = frame.loc[0].to_dict() | {"model_a": "new", "winner": "tie"}
    for alpha in 0, "auto":
        board = PlackettLuce(alpha=alpha, ties="half").fit(dyad.read(frame)).leaderboard()
        assert (board.high - board.low).idxmax() == "new"
        assert board.loc["new", ["rank_low", "rank_high", "n"]].tolist() == [1, 7, 1]


def test_the_kernel_finds_the_widest_gap():
    rng = np.random.default_rng(0)
    draws, units = rng.standard_normal((5, 37), np.float32), rng.random((5, 5), np.float32)
    gaps.widen(draws, units, widest := np.zeros(37, np.float32))
    expected = np.abs(draws[:, None] - draws) * np.tril(units)[:, :, None]
    assert_allclose(widest, expected.max(axis=(0, 1)), rtol=1e-6)


def test_the_critical_value_of_equal_errors_is_tukeys():
    widest = ranks.widest_gaps(np.eye(12), 40_000, np.random.default_rng(0))
    expected = studentized_range.ppf(0.95, 12, np.inf) / np.sqrt(2)
    assert np.quantile(widest, 0.95) == pytest.approx(expected, abs=0.02)
    assert expected < ranks.critical_bound(66, 12, 0.95) < 1.05 * expected


@settings(max_examples=25)
@given(st.integers(2, 30), st.integers(1, 8), st.integers(0, 999))
def test_ranges_count_the_significant_gaps(size, width, seed):
    rng = np.random.default_rng(seed)
    gradients, theta = rng.integers(-2, 3, (size, width)) * 1.0, 4 * rng.standard_normal(width)
    found = scores.Scores(gradients, np.eye(width), np.zeros(size))
    leads = gradients[:, None] - gradients
    margins = ranks.critical_bound(size * (size - 1) // 2, width, 0.9) * np.linalg.norm(
        leads, axis=2
    )
    beats = leads @ theta > margins
    simulated = ranks.rank_ranges(found, found.at(theta), 0.9, rng, 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ranks, "_MOST_GAPS", 0)
        patch.setattr(scores, "_CELLS", 1)
        bounded = ranks.rank_ranges(found, found.at(theta), 0.9, rng, 2)
    assert_array_equal(bounded.low, 1 + beats.sum(axis=0))
    assert_array_equal(bounded.high, size - beats.sum(axis=1))
    assert np.all((bounded.low <= simulated.low) & (simulated.high <= bounded.high))


@pytest.mark.filterwarnings("ignore::dyad.IdentifiabilityWarning")
@pytest.mark.parametrize(
    ("spread", "n", "options"),
    [
        (0.02, 3000, {"alpha": 0}),
        (0.02, 60, {"alpha": 0, "ties": "half"}),
        (0.3, 3000, {}),
        (2.0, 60, {}),
        (3.0, 60, {"alpha": 0}),
    ],
    ids=str,
)
def test_ranges_cover_all_true_ranks_together(spread, n, options):
    rng, covered, widths = np.random.default_rng(0), [], []
    for _ in range(100):
        worths = spread * rng.standard_normal(8)
        votes = Rankings.from_pairs(*simulated(rng, worths, n), n_items=8)
        board = PlackettLuce(**options).fit(votes).leaderboard()
        truth = rankdata(-worths[board.index])
        covered.append(np.all((board.rank_low <= truth) & (truth <= board.rank_high)))
        widths.append(np.mean(board.rank_high - board.rank_low))
    assert np.mean(covered) >= 0.93
    assert np.mean(widths) < 7


def test_controls_are_held_level():
    votes = dyad.read(arena(), dyad_features=["model_a", "len_{}"])
    formula = "item + model_a + log(len)"
    model = LinPL(alpha=0, formula=formula).fit(votes)
    board = model.leaderboard(scale="logit")
    assert board.attrs["controls"] == ["model_a", "len"]
    assert_allclose(board.score.sort_index(), model.intercept_ - model.intercept_.mean(), atol=1e-9)
    covariance = model.covariance().filter(like="item=").filter(like="item=", axis=0)
    assert_allclose(errors(board) ** 2, about_mean(np.pad(covariance, (1, 0))).diagonal())
    for same in (
        JointPL(alpha=0, formula=formula),
        JointPL(alpha=0, formula="model_a + log(len)", item_effects=True),
    ):
        assert_frame_equal(same.fit(votes).leaderboard(scale="logit"), board, atol=1e-5)


def test_a_control_that_differs_by_item_is_held_at_its_mean():
    frame = arena()
    votes = dyad.read(frame, dyad_features="len_{}")
    model = LinPL(alpha=0, formula="item + item:len").fit(votes)
    with pytest.raises(ValueError, match=r"depends on that feature's mean; pass .* rankings="):
        model.leaderboard()
    expected = model.intercept_ + model.dyad_coef_ * frame[["len_a", "len_b"]].mean(axis=None)
    board = model.leaderboard(scale="logit", rankings=votes)
    assert_allclose(board.score.sort_index(), expected - expected.mean(), atol=1e-9)


@pytest.mark.parametrize(
    "model",
    [LinPL(), BilinPL(formula="item * topic"), JointPL(formula="item * topic")],
    ids=["plain", "formula", "dyad terms"],
)
def test_boards_by_category_are_those_of_its_votes(model):
    frame = arena()
    model.set_params(alpha=0).fit(dyad.read(frame, context_features="topic"))
    boards = model.leaderboard(by="topic")
    assert boards.index.names == ["board", "item"]
    for topic, part in frame.groupby("topic"):
        expected = PlackettLuce(alpha=0).fit(dyad.read(part)).leaderboard()
        kept = ["score", "low", "high", "rank", "n"]
        assert_frame_equal(boards.loc[topic][kept], expected[kept], atol=0.01)
    X = pd.DataFrame({"topic": ["prose", "code"]}, ["story", "script"])
    assert_allclose(model.leaderboard(X).loc["script"].score, boards.loc["code"].score)
    assert_allclose(model.leaderboard(X[:1]).score, boards.loc["prose"].score)
    assert_allclose(model.leaderboard(X, by="topic").loc["code"].score, boards.loc["code"].score)
    mean = frame.topic.value_counts(normalize=True) @ boards.score.unstack()
    assert_allclose(model.leaderboard().score.sort_index(), mean.sort_index())


def test_a_category_without_an_item():
    frame = arena().query("not (topic == 'prose' and (model_a == 'm2' or model_b == 'm2'))")
    votes = dyad.read(frame, context_features="topic")
    pooled = LinPL().fit(votes).leaderboard(by="topic").loc["prose"]
    assert pooled.n["m2"] == 0
    assert (pooled.high - pooled.low).idxmax() == "m2"
    with pytest.warns(IdentifiabilityWarning, match="off the board for 'prose'.*'m2'"):
        boards = LinPL(alpha=0).fit(votes).leaderboard(by="topic")
    assert boards.groupby("board").size().tolist() == [6, 6, 5]


@pytest.mark.parametrize("effects", [False, True])
def test_items_with_features(effects):
    rng, names = np.random.default_rng(0), [f"m{k}" for k in range(6)]
    table = pd.DataFrame(rng.standard_normal((8, 2)), [*names, "new", "twin"], ["size", "age"])
    table.loc["twin"] = table.loc["new"]
    votes = dyad.read(arena(), items=table[:6])
    model = BilinPL(alpha=2.0, item_effects=effects).fit(votes)
    board = model.leaderboard(items=table[::-1], scale="logit").reindex(table.index)
    utilities = model.decision_function(items=table)[0]
    assert_allclose(board.score, utilities - utilities.mean(), atol=1e-9)
    assert_array_equal(board.n, [*model.leaderboard().n.sort_index(), 0, 0])
    assert board["rank"]["new"] == board["rank"]["twin"]
    rows = np.column_stack([table, np.eye(8)]) if effects else table.to_numpy()
    covariance = np.diag(np.full(rows.shape[1], 0.5))
    known = model.covariance()
    covariance[: len(known), : len(known)] = known
    expected = about_mean(rows @ covariance @ rows.T).diagonal()
    assert_allclose((board.high - board.low) / (2 * Z), np.sqrt(expected))


def test_groups_that_are_never_compared_and_items_without_votes():
    winners, losers = simulated(np.random.default_rng(0), np.zeros(3), 200)
    votes = Rankings.from_pairs(np.r_[winners, winners + 3], np.r_[losers, losers + 3], n_items=7)
    with pytest.warns(IdentifiabilityWarning):
        free, penalised = (PlackettLuce(alpha=alpha).fit(votes) for alpha in (0, 1))
    with pytest.raises(
        ValueError, match=r"2 groups .*\[0, 1, 2\]; \[3, 4, 5\]; name one .* items="
    ):
        free.leaderboard(items=range(6))
    alone = PlackettLuce(alpha=0).fit(Rankings.from_pairs(winners, losers))
    assert_allclose(free.leaderboard(items=[3, 4, 5]), alone.leaderboard(), atol=1e-3)
    with pytest.warns(IdentifiabilityWarning) as caught:
        board = penalised.leaderboard(robust=True)
    assert "1 items are left off the board" in str(caught[0].message)
    assert "only the penalty places the groups" in str(caught[1].message)
    assert len(board) == 6
    assert np.all(board.rank_high - board.rank_low >= 3)
    with pytest.warns(IdentifiabilityWarning, match="only the penalty"):
        assert 6 in penalised.next_votes(1).iloc[0].tolist()


@pytest.mark.parametrize("alpha", [0, 2.0])
@pytest.mark.parametrize("options", [{}, {"robust": True}, {"bootstrap": 10}], ids=str)
def test_the_graph_of_many_labels_gives_the_same_board(monkeypatch, alpha, options):
    model = PlackettLuce(alpha=alpha).fit(dyad.read(arena(3000, 20)))
    expected, pairs = model.leaderboard(**options), model.next_votes()
    monkeypatch.setattr(reports, "_MOST_DENSE_LABELS", 1)
    assert_frame_equal(model.leaderboard(**options), expected, atol=0.05)
    assert_frame_equal(model.next_votes(), pairs)


def test_thousands_of_items():
    size, games = 2000, 400
    chain = np.arange(size - 1)
    weights = np.repeat([0.6 * games, 0.4 * games], size - 1)
    votes = Rankings.from_pairs(np.r_[chain, chain + 1], np.r_[chain + 1, chain], weights=weights)
    board = PlackettLuce(alpha=0).fit(votes).leaderboard(scale="logit")
    assert_array_equal(board.index, np.arange(size))
    # A neighbour's lead is 4 standard errors, and so that of k places is 4 √k.
    assert np.all((board.rank_high - board.rank_low)[5:-5] == 2)
    steps = (chain + 1) / size
    assert errors(board)[0] ** 2 == pytest.approx(steps @ steps / (0.24 * games), rel=1e-4)


@pytest.mark.parametrize("form", ["votes", "counts", "clusters", "sample", "merged clusters"])
def test_the_bootstrap_agrees_with_the_sandwich(form):
    frame, options, weight = arena(12_000 if "merged" in form else 1500, draws=0.3), {}, None
    if form == "counts":
        frame = frame.groupby(["model_a", "model_b", "winner"], as_index=False).size()
        weight = "size"
    elif form == "sample":
        frame, weight = frame.assign(share=frame.len_a / 100), "share"
        options = {"weight_type": "sampling"}
    elif "clusters" in form:
        # Each vote is cast four times, so that the clusters matter.
        frame = frame.iloc[np.arange(len(frame)) // 4].reset_index(drop=True)
        options = {"cluster": frame.index // 4}
    model = PlackettLuce(alpha=1, ties="half").fit(dyad.read(frame, weight=weight))
    board = model.leaderboard(bootstrap=300, **options)
    assert board.attrs["errors"].startswith("bootstrap, 300 resamples")
    assert np.mean(errors(board) / errors(model.leaderboard(**options))) == pytest.approx(
        1, abs=0.08
    )


@pytest.mark.parametrize("ties", ["half", "davidson"])
def test_a_resample_is_the_fit_of_its_weights(monkeypatch, ties):
    frame, weights = arena(draws=0.3), np.random.default_rng(0).poisson(1, 1500) * 1.0
    votes = dyad.read(frame, dyad_features=["model_a", "len_{}"], context_features="topic")
    monkeypatch.setattr("dyad.models.linear.bootstrap.Units.draw", lambda *_: weights)
    model = LinPL(alpha=0, ties=ties)
    board = model.fit(votes).leaderboard(by="topic", bootstrap=2)
    expected = model.fit(votes, sample_weight=weights).leaderboard(by="topic").score
    assert_allclose((board.low + board.high - board.score)[expected.index], expected, atol=0.05)


def test_the_bootstrap_is_seeded_and_tells_of_separation():
    votes = dyad.read(arena(40))
    one, two = (PlackettLuce(n_jobs=n).fit(votes).leaderboard(bootstrap=20) for n in (1, 2))
    assert_frame_equal(one, two)
    assert not one.equals(PlackettLuce().fit(votes).leaderboard(bootstrap=20, random_state=1))
    with pytest.warns(IdentifiabilityWarning, match="of 50 resamples some item always wins"):
        PlackettLuce(alpha=0).fit(votes).leaderboard(bootstrap=50)


def test_saved_and_pickled_models(tmp_path):
    votes = dyad.read(arena(draws=0.2), dyad_features="len_{}", context_features="topic")
    model = LinPL(ties="half").fit(votes)
    model.save(tmp_path / "first.dyad")
    dyad.load(tmp_path / "first.dyad").save(tmp_path / "second.dyad")
    loaded, pickled = dyad.load(tmp_path / "second.dyad"), pickle.loads(pickle.dumps(model))
    assert_frame_equal(loaded.leaderboard(), model.leaderboard())
    assert_frame_equal(loaded.next_votes(), model.next_votes())
    for other, options in (loaded, {"by": "topic"}), (loaded, {"bootstrap": 5}), (pickled, {}):
        with pytest.raises(ValueError, match="pass rankings="):
            other.leaderboard(**options)
        assert_frame_equal(
            other.leaderboard(rankings=votes, **options), model.leaderboard(**options)
        )


def test_a_file_without_the_numbers_of_votes(tmp_path):
    votes = Rankings.from_pairs(*simulated(np.random.default_rng(0), np.linspace(1, -1, 4), 400))
    (model := PlackettLuce().fit(votes)).save(tmp_path / "model.dyad")
    loaded = dyad.load(tmp_path / "model.dyad")
    assert_frame_equal(loaded.leaderboard(), model.leaderboard().assign(n=np.nan))
    assert_frame_equal(loaded.leaderboard(rankings=votes), model.leaderboard())


def test_training_data_with_the_items_in_another_order():
    winners, losers = simulated(np.random.default_rng(0), np.linspace(1, -1, 4), 400)
    names = list("abcd")
    model = PlackettLuce().fit(Rankings.from_pairs(winners, losers, item_names=names))
    other = Rankings.from_pairs(3 - winners, 3 - losers, item_names=names[::-1])
    assert_frame_equal(
        model.leaderboard(rankings=other, bootstrap=9), model.leaderboard(bootstrap=9)
    )


def test_the_next_vote_takes_most_off_the_variance():
    frame = arena(200)
    model = PlackettLuce(alpha=1).fit(dyad.read(frame))
    inverse, gains = plain(frame, model, 1)[1], {}
    for pair in combinations(np.argsort(-model.coef_), 2):
        gap = np.eye(6)[pair[0]] - np.eye(6)[pair[1]]
        p = expit(gap @ model.coef_)
        after = np.linalg.inv(np.linalg.inv(inverse) + p * (1 - p) * np.outer(gap, gap))
        share = np.trace(about_mean(after)) / np.trace(about_mean(inverse))
        gains[tuple(model.item_names_[list(pair)])] = 1 - share
    expected, found = pd.Series(gains).sort_values(ascending=False), model.next_votes(99)
    assert list(zip(found["first"], found["second"], strict=True)) == list(expected.index)
    assert_allclose(found.gain, expected)
    assert_frame_equal(model.next_votes(3), found[:3])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": "glicko"}, "scale must be 'elo' or 'logit'"),
        ({"level": 95}, "level must be between"),
        ({"bootstrap": True}, "number of resamples"),
        ({"by": "language"}, "'language' is no context feature .* are 'topic'"),
        ({"items": ["m0", "m9"]}, "item 'm9' is new"),
        ({"items": ["m0", "m0"]}, "holds id 'm0' twice"),
        ({"items": ["m0"]}, "needs two items"),
        ({"X": pd.DataFrame({"topic": []})}, "X has no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(options, message):
    model = LinPL(alpha=1).fit(dyad.read(arena(200), context_features="topic"))
    with pytest.raises(ValueError, match=message):
        model.leaderboard(**options)


def test_a_model_of_dyad_features_alone_has_no_board():
    with pytest.raises(ValueError, match="only by their dyad features"):
        JointPL().fit(dyad.read(arena(200), dyad_features="len_{}")).leaderboard()


def test_battles(shared):
    expected = shared.reference("battles", "arena")
    model = PlackettLuce(alpha=0, ties="half").fit(
        dyad.read(shared.folder / "arena/battles.csv.gz")
    )
    board, ratings = model.leaderboard(), pd.Series(expected["elo_mean_1000"])
    assert list(board.index) == list(ratings.index)
    assert_allclose(board.score, ratings, atol=0.01)
    assert board.attrs["log_likelihood"] == pytest.approx(expected["log_likelihood"])
    assert board.n.sum() == 2 * 26_919
    for name, error in expected["sandwich_std_err"].items():
        # Two items are half their gap from their mean.
        pair = model.leaderboard(items=[expected["reference"], name], scale="logit")
        assert 2 * errors(pair) == pytest.approx(error, rel=1e-4)


def test_llmfao_with_position_and_length(shared):
    expected = shared.reference("llmfao_style", "arena")
    votes = dyad.read(
        shared.folder / "arena/llmfao.csv.gz",
        sides=["left", "right"],
        outcome="winner",
        dyad_features=["left", "len_{}"],
    )
    model = LinPL(alpha=0, formula="item + left + log1p(len)").fit(votes)
    table = model.summary().rename({"left": "first", "log1p(len)": "loglen"})
    table.index = table.index.str.removeprefix("item=")
    estimates = pd.Series(expected["estimates"])
    assert_allclose(table.coef[estimates.index], estimates, atol=1e-4)
    assert_allclose(table.std_err[estimates.index], list(expected["std_err"].values()), rtol=1e-4)
    board = model.leaderboard(scale="logit")
    assert board.attrs["log_likelihood"] == pytest.approx(expected["log_likelihood"])
    leads = board.score - board.score["Airoboros L2 70B"]
    assert_allclose(leads, estimates.reindex(board.index, fill_value=0), atol=1e-4)


def test_few_clusters_are_doubted():
    orderings = np.random.default_rng(0).random((200, 4)).argsort()
    model = dyad.PlackettLuce().fit(dyad.Rankings.from_orderings(orderings))
    with pytest.warns(UserWarning, match="only 13 clusters"):
        model.leaderboard(cluster=np.arange(200) % 13)


def test_items_by_position_keep_their_votes():
    rng = np.random.default_rng(0)
    data = Rankings.from_scores(rng.normal(size=(50, 4)), items=rng.normal(size=(4, 2)))
    assert BilinPL(alpha=1).fit(data).leaderboard(items=[0, 1, 3]).n.tolist() == [50] * 3


def test_arguments_that_would_do_nothing_are_named():
    votes = dyad.read(arena(200))
    model = PlackettLuce(alpha=1).fit(votes)
    with pytest.raises(ValueError, match="pass robust= or bootstrap="):
        model.leaderboard(bootstrap=20, robust=False)
    with pytest.warns(dyad.UnusedDataWarning, match="training data go in rankings="):
        model.leaderboard(votes)


def test_a_few_more_votes_move_a_fit_to_many_little():
    rng, worths = np.random.default_rng(0), 0.3 * np.arange(6)
    many, few = (Rankings.from_pairs(*simulated(rng, worths, n), n_items=6) for n in (10**5, 100))
    model = PlackettLuce(alpha=1, random_state=0).fit(many)
    before = model.coef_.copy()
    assert np.abs(model.partial_fit(few).coef_ - before).max() < 0.1
