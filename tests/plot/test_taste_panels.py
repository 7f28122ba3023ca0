import numpy as np
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from scipy.stats import norm

import dyad
from dyad import plot

RNG = np.random.default_rng(0)
SCORES = RNG.choice([-1, 1], (300, 1), p=[0.3, 0.7]) * np.arange(4) + RNG.gumbel(size=(300, 4))
RANKINGS = dyad.Rankings.from_scores(SCORES, item_names=["a", "b", "c", "$d_"])


def test_a_random_taste_has_its_density_and_the_shares_on_each_side():
    model = dyad.MixedPL(random={"$d_": "normal"}, n_draws=50, random_state=0).fit(RANKINGS)
    (ax,) = plot.tastes(model, Figure())
    ax.figure.draw_without_rendering()
    normal, (x, y) = norm(model.coef_["$d_"], model.std_["$d_"]), ax.lines[0].get_data()
    assert_allclose(y, normal.pdf(x), atol=0.03 * y.max())
    assert float(ax.texts[0].get_text().split("%")[0]) == pytest.approx(100 * normal.cdf(0), abs=1)
    with pytest.raises(ValueError, match="names must be some of"):
        plot.tastes(model, Figure(), names="b")


def test_classes_have_their_shares_and_intervals():
    model = dyad.LatentClassPL(n_init=2, random_state=0).fit(RANKINGS)
    first, other = Figure().subplots(2)
    shares, panel = plot.tastes(model, first, names=["c"], level=0.8)
    assert shares is first
    assert panel.get_position().y0 > other.get_position().y1
    assert_allclose(shares.lines[0].get_xdata(), model.class_shares_)
    bounds = model.summary(level=0.8).loc[["class1.c", "class2.c"], ["low", "high"]]
    assert_allclose(np.array(panel.collections[0].get_segments())[..., 0], bounds)
    with pytest.raises(ValueError, match=r"plot\.tastes"):
        plot.coefficients(model, other)


def test_other_models_are_refused():
    with pytest.raises(TypeError, match="not a BilinPL"):
        plot.tastes(dyad.BilinPL())
