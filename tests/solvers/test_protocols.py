"""A solver needs nothing but a utility model, a likelihood and a penalty."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import plain
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import minimize

import dyad
from dyad import pl_loss
from dyad.likelihood.plackett_luce import Efron
from dyad.persistence import registry
from dyad.rankings.schema import Schema
from dyad.solvers import lbfgs
from dyad.solvers.objective import Objective
from dyad.solvers.parts import LocalParts
from dyad.solvers.penalty import Penalty
from dyad.solvers.preconditioner import IdentityPreconditioner
from dyad.solvers.stats import DataStats
from dyad.solvers.utility import UtilityModel

PAGE = Path(__file__).parents[2] / "docs" / "architecture.md"


@pytest.fixture
def example():
    """The names that the manual's new model defines."""
    (code,) = re.findall(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    assert len(code.splitlines()) < 60
    names = {}
    exec(code, names)
    yield names
    del registry.ESTIMATORS["IdealPointPL"]


def ideal_point_rankings():
    rng = np.random.default_rng(0)
    X, Y, A = (
        rng.standard_normal((400, 3)),
        rng.standard_normal((8, 2)),
        rng.standard_normal((3, 2)),
    )
    utilities = -(((X @ A)[:, None] - Y) ** 2).sum(axis=2)
    return dyad.Rankings.from_scores(utilities + rng.gumbel(size=(400, 8)), contexts=X, items=Y), A


def test_the_manuals_model_fits_from_shards_and_is_saved(example, tmp_path):
    rankings, truth = ideal_point_rankings()
    model = example["IdealPointPL"]().fit(rankings)
    assert_allclose(model.params_, truth.ravel(), atol=0.1)
    assert model.score(rankings) > dyad.PlackettLuce().fit(rankings).score(rankings) + 0.2
    assert not hasattr(model, "partial_fit")

    rankings.save_shards(tmp_path / "shards", 3)
    sharded = example["IdealPointPL"]().fit(tmp_path / "shards", checkpoint=tmp_path / "progress")
    assert_allclose(sharded.params_, model.params_, atol=1e-5)

    model.save(tmp_path / "model")
    loaded = dyad.load(tmp_path / "model")
    assert_array_equal(loaded.predict_proba(rankings), model.predict_proba(rankings))


class Worths(UtilityModel):
    """A utility for each label, in two blocks."""

    size = 6
    blocks = property(lambda self: {"first": slice(0, 2), "rest": slice(2, 6)})

    def forward(self, part, params):
        return params[part.arrays.items]

    def backward(self, part, params, gradient):
        return np.bincount(part.arrays.items, gradient, self.size)


@dataclass(frozen=True)
class WithBonus(Efron):
    """Label 0 gets a bonus in every second ranking, and the likelihood learns its size."""

    bonus: float = 0.0
    params = property(lambda self: np.array([self.bonus]))

    def with_params(self, params):
        return WithBonus(params[0])

    def chunk_loss(self, chunk, utilities, gradient):
        return super().chunk_loss(chunk, utilities + self.bonus * marked(chunk), gradient)

    def params_gradient(self, chunk, utilities):
        self.chunk_loss(chunk, utilities, gradient := np.empty_like(utilities))
        return np.array([gradient @ marked(chunk)])


def marked(arrays):
    return (arrays.items == 0) * arrays.spread(np.arange(len(arrays)) % 2)


def test_blocks_get_their_penalties_and_a_likelihood_learns_its_parameters():
    rankings = plain.random_rankings(np.random.default_rng(0), 60, 6, lengths=4, tied=True)
    data = rankings._checked()
    batch = Schema.of(data, "Worths", frozenset({"labels"})).align(data)
    parts, likelihood, utility = LocalParts.of(batch), WithBonus(), Worths()
    objective = Objective(
        parts, parts.total(DataStats.of, likelihood, True, 1), utility, likelihood
    )
    solution = lbfgs.solve(
        objective,
        objective.origin,
        IdentityPreconditioner(objective),
        Penalty(utility.blocks, {"first": 10.0, "rest": 0.5}),
        tol=1e-9,
        max_iter=200,
        callback=lambda *_: None,
    )

    def plainly(theta):
        utilities = theta[rankings.item_index] + theta[6] * marked(batch.arrays)
        return pl_loss(utilities, rankings)[0] + theta**2 @ [5, 5, 0.25, 0.25, 0.25, 0.25, 0]

    assert solution.converged
    assert_allclose(solution.point.theta, minimize(plainly, np.zeros(7)).x, atol=1e-4)
