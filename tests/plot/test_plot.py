from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.offsetbox import AnnotationBbox
from matplotlib.text import Text
from numpy.testing import assert_allclose, assert_array_equal

from dyad import BilinPL, PLNet, plot, unfold
from dyad.datasets import load_ga_tsp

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
