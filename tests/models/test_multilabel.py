import numpy as np
import pytest
from sklearn.metrics import f1_score, label_ranking_loss

from dyad import IBPL, BilinPL, LinPL, PLNet, Rankings
from dyad.metrics import mean_average_precision

_rng = np.random.default_rng(0)
X, ITEMS = _rng.standard_normal((500, 2)), _rng.standard_normal((5, 2))
Y = (X @ ITEMS.T > 0.3).astype(int)


@pytest.mark.parametrize(
    "model", [BilinPL(), LinPL(), PLNet(random_state=0, tol=1e-3), IBPL()], ids=repr
)
def test_models_give_a_ranking_and_a_set(model):
    rankings = Rankings.from_multilabel(Y, contexts=X, items=ITEMS)
    ranks, relevant = model.fit(rankings[:400]).predict_multilabel(X[400:])
    # The tie rule draws the relevant labels together, which two item features cannot afford.
    assert f1_score(Y[400:], relevant, average="micro") > (
        0.8 if isinstance(model, BilinPL) else 0.9
    )
    assert label_ranking_loss(Y[400:], -ranks) < 0.03
    np.testing.assert_array_equal(relevant, ranks <= relevant.sum(axis=1, keepdims=True))
    np.testing.assert_array_equal(model.predict_multilabel(rankings[400:])[1], relevant)


def test_a_set_needs_calibration():
    model = LinPL().fit(X, Rankings.from_multilabel(Y, calibrated=False))
    with pytest.raises(ValueError, match="calibrated=True"):
        model.predict_multilabel(X)


def test_metrics_take_ranks_without_the_calibration_label():
    rankings = Rankings.from_multilabel(Y, contexts=X)
    model = LinPL().fit(rankings)
    scores = [
        mean_average_precision(rankings, r)
        for r in (model.predict_multilabel(X)[0], model.predict(X))
    ]
    assert scores[0] == scores[1] > 0.95
    with pytest.raises(ValueError, match="cannot take new labels"):
        model.partial_fit(X, Rankings.from_multilabel(np.hstack([Y, Y])))
