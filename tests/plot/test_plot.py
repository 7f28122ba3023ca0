from io import BytesIO
from itertools import combinations, pairwise

import numpy as np
import pandas as pd
import pytest
from matplotlib import font_manager, pyplot, rcParams
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal

from dyad import BilinPL, BoostedPL, DyadicUnfolding, JointPL, PLNet, Rankings, plot, unfold
from dyad.datasets import load_ga_tsp
from dyad.plot import labels

DATA = load_ga_tsp()
PROBLEMS, CONFIGURATIONS, _ = load_ga_tsp(as_frames=True)


@pytest.fixture
def ax():
    return Figure(figsize=(8, 6), layout="constrained").subplots()


@pytest.fixture(scope="module")
def model():
    return BilinPL().fit(DATA)


@pytest.fixture(scope="module")
def fitted(model):
    return unfold(model, DATA)


def assert_apart(boxes):
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"test": np.arange(100) % 5 == 0, "new_points": [[0, 0]], "max_labels": 72},
        {
            "context_color": PROBLEMS["n_cities"],
            "item_color": CONFIGURATIONS["crossover"],
            "focus": "tsp080",
            "n_ranks": 2,
        },
        {
            "context_color": np.arange(100).astype(str).astype("U1"),
            "item_color": CONFIGURATIONS["mutation_rate"],
        },
    ],
)
def test_labels_of_a_map_do_not_collide(fitted, ax, options, tmp_path):
    assert fitted.plot(ax, **options) is ax
    ax.figure.savefig(tmp_path / "map.png")
    assert len(ax.texts) >= 8
    assert_apart([Text.get_window_extent(label) for label in ax.texts])
    for label in ax.texts:
        assert_allclose(
            label.xy,
            fitted.item_embedding_[list(fitted.item_names_).index(label.get_text().split()[0])],
        )


def test_circles_and_ranks_belong_to_the_focus(model, fitted, ax):
    fitted.plot(ax, focus="tsp080", n_circles=1, n_ranks=1, max_labels=1)
    best, ((circle,), (label,)) = model.top_k(DATA[70], 1)[0][0, 0], (ax.patches, ax.texts)
    assert circle.radius == pytest.approx(
        np.linalg.norm(fitted.context_embedding_[70] - fitted.item_embedding_[best])
    )
    assert "passes through the best item for tsp080" in ax.get_legend().get_title().get_text()
    assert (
        label.get_text()
        == f"{DATA.item_names[best]}\n1: {model.predict_proba(DATA[70])[0, best]:.2f}"
    )


def test_colours_are_joined_by_name(fitted, ax):
    fitted.plot(ax, context_color=PROBLEMS["n_cities"][::-1], max_labels=0)
    assert_array_equal(ax.collections[0].get_array(), np.arange(10, 110))


def test_thumbnails_do_not_cover_each_other(ax):
    rng = np.random.default_rng(0)
    plot.thumbnails(rng.standard_normal((300, 2)), rng.random((300, 8, 6)), ax)
    boxes = [
        artist.get_window_extent() for artist in ax.artists if isinstance(artist, AnnotationBbox)
    ]
    assert 30 < len(boxes) < 300
    assert_apart(boxes)


def test_heat_maps_show_their_matrices(model, ax):
    plot.coefficients(model, ax)
    assert_array_equal(ax.images[0].get_array(), np.vstack([model.coef_, model.intercept_]))
    assert ax.get_yticklabels()[0].get_text() == "n_cities"
    ax.clear()
    plot.rank_marginals(pd.DataFrame([[0.2, 0.8], [0.8, 0.2]], ["worse", "better"]), ax)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["better", "worse"]


def test_loss_curves(ax):
    net = PLNet(tol=0.1, random_state=0).fit(DATA[:20])
    training, validation, kept = plot.loss_curves(net, ax).lines
    assert_array_equal(training.get_ydata(), net.loss_curve_)
    assert_array_equal(validation.get_ydata(), net.validation_loss_curve_)
    assert kept.get_xdata()[0] == net.best_iter_


def test_errors(model, fitted, ax):
    for message, options in {
        "not in the mapped": {"focus": 3},
        "mask of 100": {"test": [1]},
        r"needs \(72,\)": {"item_color": [1]},
    }.items():
        with pytest.raises(ValueError, match=message):
            fitted.plot(ax, **options)
    with pytest.raises(ValueError, match="no loss curve"):
        plot.loss_curves(model, ax)


@pytest.mark.parametrize("usetex", [False, True])
def test_text_from_the_data_is_no_markup(ax, usetex, monkeypatch):
    names = ["$$", "_other", r"\$5 to $9_^", "$x$"]
    utilities = -np.abs(np.linspace(0, 1, 8)[:, None] - np.linspace(0, 1, 4))
    fitted = DyadicUnfolding().fit(pd.DataFrame(utilities, [*names, *"abcd"], names))
    ax.plot([0, 1], [0, 1], label="$y$")
    if usetex:  # nothing may be drawn, since LaTeX need not be there
        monkeypatch.setitem(rcParams, "text.usetex", True)
        monkeypatch.setattr(labels, "fix_layout", lambda ax: None)
    sizes = pd.Series(range(4), names, name="$ per $_")
    fitted.plot(ax, context_color=names * 2, item_color=sizes, focus="$$")
    other = plot.rank_marginals(np.eye(4), Figure().subplots(), item_names=names)
    earlier, *legend = ax.get_legend().get_texts()
    assert earlier.get_parse_math()
    assert [text.get_text() for text in legend] == [*sorted(names), "context", "context $$"]
    bar = ax.figure.axes[1].yaxis.label
    assert bar.get_text() == sizes.name
    for text in *legend, *ax.texts, bar, *other.get_yticklabels():
        assert not text.get_parse_math()
        assert not text.get_usetex()


def test_colours_of_other_contexts_are_refused_and_polars_goes_by_position(fitted, ax):
    with pytest.raises(ValueError, match="tsp080"):
        fitted.plot(ax, context_color=PROBLEMS["n_cities"].rename({"tsp080": "x"}))
    ax.clear()
    fitted.plot(ax, context_color=pytest.importorskip("polars").Series(range(100)), max_labels=0)
    assert_array_equal(ax.collections[0].get_array(), np.arange(100))


def test_item_effects_are_drawn(ax):
    model = BilinPL(item_effects=True, alpha=1).fit(DATA[:20])
    bars = plot.coefficients(model, ax).figure.axes[1]
    order = np.argsort(-model.item_effects_)
    assert_array_equal([bar.get_height() for bar in bars.patches], model.item_effects_[order])
    assert [text.get_text() for text in bars.get_xticklabels()] == list(model.item_names_[order])
    narrow = plot.coefficients(model, Figure(figsize=(4, 6)).subplots()).figure.axes[1]
    heights = [bar.get_height() for bar in narrow.patches]
    assert_array_equal(heights, model.item_effects_[order[np.r_[:22, -22:0]]])
    assert "extremes of 72" in narrow.get_ylabel()

    ranks = [[1, 2, 3], [1, 3, 2], [2, 1, 3]]
    model.fit([[0], [1], [3]], ranks)
    matrix = plot.coefficients(model, Figure().subplots()).images[0].get_array()
    assert_array_equal(matrix, np.vstack([model.coef_, model.item_effects_]))
    joint = JointPL(item_effects=True, alpha=1).fit(Rankings.from_ranks(ranks))
    assert len(plot.coefficients(joint, Figure().subplots()).patches) == 3


def test_loss_curves_of_boosting(ax):
    pytest.importorskip("lightgbm")
    model = BoostedPL(max_iter=3, early_stopping=True, random_state=0).fit(DATA[:20])
    assert plot.loss_curves(model, ax).lines[2].get_xdata()[0] == model.n_iter_
    assert ax.get_xlabel() == "round"


def test_the_named_contexts_lie_far_apart(ax):
    utilities = -np.abs(np.linspace(0, 1, 9)[:, None] - np.linspace(0, 1, 4))
    fitted = DyadicUnfolding().fit(pd.DataFrame(utilities, list("abcdefghi")))
    fitted.plot(ax, max_labels=0, max_context_labels=3)
    places = {label.get_text(): label.xy for label in ax.texts}
    assert_allclose([places[name] for name in "aei"], fitted.context_embedding_[::4])
    assert labels.spread_out(np.zeros((3, 2)), 5) == [0, 1, 2]


def test_every_coefficient_is_named_or_there_is_a_warning():
    rng, names = np.random.default_rng(0), [f"feature {k}" for k in range(45)]
    X = pd.DataFrame(rng.normal(size=(50, 45)), columns=names)
    model = BilinPL(alpha=10).fit(X, rng.random((50, 3)).argsort(axis=1) + 1)
    ax = plot.coefficients(model)
    ax.figure.draw_without_rendering()
    pyplot.close(ax.figure)
    rows = ax.get_yticklabels()
    assert [row.get_text() for row in rows] == [*names, "(intercept)"]
    assert not any(a.overlaps(b) for a, b in pairwise(map(Text.get_window_extent, rows)))
    with pytest.warns(UserWarning, match="one in 3 of the 46 rows"):
        plot.coefficients(model, Figure(figsize=(4, 2)).subplots())


def test_letters_that_no_font_has_get_one_warning(ax, monkeypatch):
    fonts = font_manager.fontManager.ttflist
    kept = [font for font in fonts if font.name == "DejaVu Sans" or "Resort" in font.name]
    if not any("Resort" in font.name for font in kept):
        pytest.skip("this matplotlib has no font of last resort")
    monkeypatch.setattr(font_manager.fontManager, "ttflist", kept)
    names = ["寿司", "天ぷら", "فلافل", "पनीर"]
    utilities = -np.abs(np.linspace(0, 1, 4)[:, None] - np.linspace(0, 1, 4))
    fitted = DyadicUnfolding().fit(pd.DataFrame(utilities, names, names))
    sizes = pd.Series(range(4), names, name="大小")
    with pytest.warns(UserWarning, match="knows no font") as caught:
        fitted.plot(ax, focus="寿司", context_color=names, item_color=sizes)
    assert len(caught) == 1
    ax.figure.savefig(BytesIO(), dpi=30)  # a further warning would be an error
