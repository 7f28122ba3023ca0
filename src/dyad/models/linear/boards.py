"""A linear model's leaderboard, and the votes that it needs most."""

from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse.linalg import aslinearoperator
from scipy.stats import rankdata
from sklearn.utils import check_random_state

from dyad._utils.frames import as_pandas
from dyad._utils.messages import IdentifiabilityWarning, advice, refusal, warn
from dyad._utils.typing import Floats
from dyad.inference.fit import critical_value, read_clusters
from dyad.inference.ranks import rank_ranges
from dyad.inference.scores import Scores
from dyad.inference.vote_gains import best_pairs
from dyad.models.linear.board_design import Boards, controls, count_votes
from dyad.models.linear.bootstrap import resampled
from dyad.models.linear.context_groups import ContextGroups, stacked
from dyad.models.linear.reports import LinearRanker
from dyad.rankings import Rankings
from dyadcore.process import serial_blas

# Each scale's mean, and its points for one unit of utility.
_SCALES = {"elo": (1000.0, 400 / np.log(10)), "logit": (0.0, 1.0)}
_MOST_ITEMS, _MOST_PAIRED_ITEMS = 50_000, 5000
_FEW_VOTES = 30
_FEW_CLUSTERS = 20
_RUNAWAY = 5.0  # a resample's move in utility that shows separation


class BoardRanker(LinearRanker):
    """A linear model with leaderboards."""

    def _state(self) -> dict[str, Any]:
        state = super()._state()
        if not state:
            return state
        # The numbers of votes alone are no reason to shut earlier releases out of a file.
        is_new = self._schema.layout is not None or self.ties not in ("efron", "breslow")
        if is_new and self._training is not None and state["_information"] is not None:
            state["_votes"] = count_votes(self, self._training)
        return state

    def _is_sound(self) -> bool:
        votes = getattr(self, "_votes", None)
        fits = votes is None or (votes.shape, votes.dtype) == ((self.n_items_,), np.float64)
        return fits and super()._is_sound()

    @serial_blas()
    def leaderboard(
        self,
        X: Any = None,
        *,
        scale: str = "elo",
        level: float = 0.95,
        rankings: Any = None,
        robust: bool | None = None,
        cluster: Any = None,
        weight_type: str | None = None,
        bootstrap: int | None = None,
        by: Any = None,
        items: Any = None,
        random_state: Any = 0,
    ) -> pd.DataFrame:
        """Return the items, best first, with intervals for their scores and their ranks.

        A score is the item's utility about the mean of the board. Dyad features, such as an
        answer's position and length, are controls: they are the same for all items.

        Parameters
        ----------
        X : (n, r) table or Rankings, optional
            Contexts, each of which gets a board. By default there is one board, of the mean
            utility over the training contexts.
        scale : {"elo", "logit"}
            Elo has the mean 1000, and 400 points are odds of ten to one. Logits have the mean 0.
        level : float
            The coverage of each score's interval, and of all ranges of ranks together.
        rankings, cluster, weight_type
            As in `summary`.
        robust : bool, optional
            Whether to use sandwich errors. By default they serve under ``ties="half"``, though
            an item with under 30 votes then keeps its model-based error if that is larger.
        bootstrap : int, optional
            A number of resamples, for percentile intervals. With `cluster`, whole clusters are
            resampled. The penalty stays as it is.
        by : name, optional
            A context feature. Each of its levels gets a board, of the mean utility over that
            level's contexts in the training data, or in X.
        items : (K, c) table, or K names or indices, optional
            The items to rank, as in `predict`. By default, those of the training data.
        random_state : int, RandomState or None
            For the simulated critical value, and the resamples.

        Returns
        -------
        DataFrame
            With the columns score, low, high, rank, rank_low (the best rank), rank_high and n,
            the weight of the training rankings that hold the item (NaN if a file lacks it). Several
            boards have the index (board, item). ``attrs`` has the scale, the level, the kind of
            errors, the rule for ties, the controls and the fit's statistics.

        References
        ----------
        Mogstad, Romano, Shaikh and Wilhelm (2024). Inference for ranks with applications to
        mobility across neighbourhoods and academic achievement across countries. Review of
        Economic Studies 91.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> votes = Rankings.from_orderings([["tea", "rum"]] * 30 + [["rum", "tea"]] * 10)
        >>> model = PlackettLuce(alpha=0).fit(votes)
        >>> model.leaderboard()["score"].round().to_dict()
        {'tea': 1095.0, 'rum': 905.0}
        """
        if not isinstance(scale, str) or scale not in _SCALES:
            raise ValueError(f"scale must be 'elo' or 'logit', not {scale!r}")
        if bootstrap is not None and not _is_count(bootstrap, 2):
            raise ValueError(f"bootstrap is a number of resamples, such as 200, not {bootstrap!r}")
        if bootstrap is not None and robust is not None:
            raise refusal("the bootstrap needs no sandwich; ", "pass {robust=} or {bootstrap=}")
        z_crit, (centre, unit) = critical_value(level), _SCALES[scale]
        rng = np.random.default_rng(check_random_state(random_state).randint(2**31 - 1))
        fit = self._linear_fit(rankings)
        groups = ContextGroups.of(self, fit, as_pandas(X), by)
        boards = Boards(self, fit, groups, items, _as_rankings(rankings), _MOST_ITEMS)

        thetas, df, cautious = None, None, False
        if bootstrap is None:
            by_default = robust is None and self.ties == "half"
            covariance, kind = fit.covariance(
                bool(robust or by_default), cluster, weight_type, with_prior=True
            )
            cautious = by_default and kind == "sandwich" and boards.have_parameters
        else:
            thetas, kind = resampled(self, fit, int(bootstrap), cluster, weight_type, rng)
            df = int(bootstrap) - 1
            root = aslinearoperator((thetas - thetas.mean(axis=1, keepdims=True)) / np.sqrt(df))
            covariance = root @ root.T

        if (
            cluster is not None
            and (count := read_clusters(cluster, fit.batch).max() + 1) < _FEW_CLUSTERS
        ):
            warn(
                f"with only {count} clusters the intervals are unreliable, and often too narrow; "
                "compare them with those without clusters",
                UserWarning,
            )
        tables, model_based = [], None
        for board in boards.each():
            scores = Scores(board.gradients, covariance, board.unknown)
            if cautious and len(few := np.flatnonzero(board.votes < _FEW_VOTES)):
                # A handful of votes may well leave no scatter at all.
                if model_based is None:
                    model_based = fit.covariance(False, None, weight_type)[0]
                scores = scores.widened_to(model_based, few)
            values = scores.at(fit.theta)
            ranks = rank_ranges(scores, values, level, rng, self._n_threads, df)
            low: Floats
            high: Floats
            if thetas is None:
                half = z_crit * np.sqrt(ranks.variances)
                low, high = values - half, values + half
            else:
                low, high = self._percentiles(scores, values, thetas, level, rng)
            is_whole = np.array_equal(board.votes, np.rint(board.votes))
            columns = {
                "score": centre + unit * values,
                "low": centre + unit * low,
                "high": centre + unit * high,
                "rank": rankdata(-values.round(10), method="min").astype(np.int64),
                "rank_low": ranks.low,
                "rank_high": ranks.high,
                "n": board.votes.astype(np.int64) if is_whole else board.votes,
            }
            table = pd.DataFrame(columns, board.items.rename("item"))
            tables.append(table.take(np.argsort(-values, kind="stable")))
        table = stacked(tables, groups.names, "board")
        table.attrs = fit.statistics(weight_type) | {
            "scale": scale,
            "level": float(level),
            "errors": kind,
            "ties": self.ties,
            "controls": controls(self._schema),
        }
        return self._shown(table)

    def _percentiles(
        self, scores: Scores, values: Floats, thetas: Floats, level: float, rng: np.random.Generator
    ) -> tuple[Floats, Floats]:
        """Return the ends of the bootstrap's intervals, which hold the estimate."""
        draws = scores.at(thetas)
        n_runaways = np.count_nonzero(np.ptp(draws - values[:, None], axis=0) > _RUNAWAY)
        if n_runaways and not self.alpha_:
            message = advice(
                f"in {n_runaways:,} of {draws.shape[1]:,} resamples some item always wins or "
                "always loses, which stretches all intervals; ",
                "fit with {alpha='auto'}",
            )
            warn(message, IdentifiabilityWarning)
        if scores.extra.any():
            effects = np.sqrt(scores.extra)[:, None] * rng.standard_normal(draws.shape)
            draws += effects - effects.mean(axis=0)
        low, high = np.quantile(draws, [0.5 - level / 2, 0.5 + level / 2], 1, method="weibull")
        return np.minimum(low, values), np.maximum(high, values)

    @serial_blas()
    def next_votes(
        self, k: int = 10, X: Any = None, *, rankings: Any = None, items: Any = None
    ) -> pd.DataFrame:
        """Return the k pairs whose next vote would narrow the leaderboard most.

        Each pair is judged as if its vote were the only new one, by the model-based covariance.

        Parameters
        ----------
        k : int
            The number of pairs.
        X : (1, r) table, optional
            The context of the board and of the vote; by default, the mean one.
        rankings, items
            As in `leaderboard`.

        Returns
        -------
        DataFrame
            With the columns first (the item that is ahead), second and gain: the share that the
            vote would take off the summed variance of the scores. The largest gain comes first.

        Examples
        --------
        >>> from dyad import PlackettLuce, Rankings
        >>> often = [["tea", "rum"], ["rum", "tea"]] * 20
        >>> seldom = [["tea", "gin"], ["tea", "gin"], ["gin", "tea"]]
        >>> model = PlackettLuce(alpha=0).fit(Rankings.from_orderings(often + seldom))
        >>> model.next_votes(2)["second"].tolist()
        ['gin', 'gin']
        """
        if not _is_count(k, 1):
            raise ValueError(f"k must be a whole number of 1 or more, not {k!r}")
        fit = self._linear_fit(rankings)
        groups = ContextGroups.of(self, fit, as_pandas(X), None)
        if len(groups) > 1:
            raise ValueError(f"next_votes takes one context, but X has {len(groups):,} rows")
        boards = Boards(self, fit, groups, items, _as_rankings(rankings), _MOST_PAIRED_ITEMS)
        (board,) = boards.each(keep_unseen=True)
        scores = Scores(board.gradients, fit.covariance(False, None, "frequency")[0], board.unknown)
        values = scores.at(fit.theta)
        pairs, gains = best_pairs(values, scores.matrix(), fit.likelihood, int(k))
        first, second = np.take_along_axis(pairs, np.argsort(-values[pairs], kind="stable"), 1).T
        return pd.DataFrame(
            {"first": board.items[first], "second": board.items[second], "gain": gains}
        )


def _is_count(value: Any, least: int) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _as_rankings(given: Any) -> Rankings | None:
    """Return the `Rankings` in the argument `rankings`, if it has any."""
    data = given[-1] if isinstance(given, tuple) else given
    return data if isinstance(data, Rankings) else None
