"""A panel mixed logit with its standard errors, beside xlogit."""

import warnings

import numpy as np
import pandas as pd
import pytest
import real_data

import dyad

NAMES = ["pf", "cl", "loc", "wk", "tod", "seas"]


def ours(table, n_draws):
    data = dyad.read(table, ranking="chid", context="id", chosen="choice", dyad_features=NAMES)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "n_draws=")
        model = dyad.MixedPL(n_draws=n_draws, random_state=0).fit(data)
    return model.log_likelihood_, model.summary()["coef"].to_numpy()


def xlogit(table, n_draws):
    from xlogit import MixedLogit

    model, ids = MixedLogit(), {"ids": table.chid, "panels": table.id, "alts": table.alt}
    options = {"randvars": dict.fromkeys(NAMES, "n"), "n_draws": n_draws, "verbose": 0}
    model.fit(table[NAMES], table.choice, NAMES, **ids, **options)
    return model.loglikelihood, np.append(model.coeff_[:6], np.abs(model.coeff_[6:]))


@pytest.mark.parametrize("contender", ["dyad", "xlogit"])
def test_electricity(timed, sized, note, contender):
    if not (path := real_data.FOLDER / "choice/electricity.csv.gz").exists():
        pytest.skip(f"needs {path}")
    table, n_draws = pd.read_csv(path), sized(1500)
    title, fit = f"MixedPL, electricity, {n_draws:,} draws", ours if contender == "dyad" else xlogit

    def tenfold():
        copies = [
            table.assign(id=table.id + k * 1000, chid=table.chid + k * 10_000) for k in range(10)
        ]
        return lambda: ours(pd.concat(copies), n_draws)

    rounds = (
        {"rounds": 5, "tenfold": tenfold} if contender == "dyad" else {"rounds": 1, "warm": False}
    )
    value, coef = timed(title, contender, lambda: fit(table, n_draws), **rounds)
    note(f"{title}: {contender} has a log-likelihood of {value:.1f}")
    if n_draws >= 1000:
        assert value == pytest.approx(-3886, abs=6)
        assert coef == pytest.approx(ours(table, n_draws)[1], rel=0.15)
