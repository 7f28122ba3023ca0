"""The estimator around a PyTorch module."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from copy import deepcopy
from dataclasses import fields, replace
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import torch
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted
from torch import nn

from dyad._utils.frames import as_pandas
from dyad._utils.messages import warn
from dyad._utils.parameters import COUNT, NOT_NEGATIVE, POSITIVE, VERBOSE, Interval, StrOptions
from dyad._utils.progress import Progress
from dyad._utils.typing import Floats, Ints, PathLike
from dyad.models.base import PLRanker, no_preferences, warn_about_labels
from dyad.models.parametric import Training
from dyad.models.retrieval import Products, search
from dyad.persistence.estimator import load
from dyad.persistence.versions import Node
from dyad.rankings import Rankings
from dyad.rankings.arguments import read_data
from dyad.rankings.batch import Batch
from dyad.rankings.moments import FeatureMoments
from dyad.rankings.schema import Schema
from dyad.rankings.shards import list_shards, open_shards
from dyad.rankings.tables import read_side
from dyad.rankings.unused import count_tied, describe_features, warn_about_tied
from dyad.solvers.parts import LocalParts
from dyad.torch import weights
from dyad.torch.scoring import Scorer, Shape, as_array, is_two_tower
from dyad.torch.shapes import as_rows, fitted_shape, from_tensor, read_shape, shape_of, stacked
from dyad.torch.towers import TowerInput, TwoTower
from dyad.torch.training import Settings, Split, seeded, train

_Shapes = tuple[Shape | None, Shape | None]


class DeepPL(PLRanker, wire_name="dyad.torch.DeepPL"):
    """A Plackett-Luce model whose utilities come from a PyTorch module, trained by AdamW.

    Parameters
    ----------
    module : torch.nn.Module, optional
        ``module(contexts, items)`` gets one row for each dyad, and returns one utility for each.
        Items without features are int64 labels, and contexts without any have width 0. Dyad
        features are a third argument. The default is ``TwoTower()``. A copy is trained, from the
        weights that the module has; those that require no gradient stay as they are.
    context_shape, item_shape : tuple of ints, optional
        The shape that a row of features has for the module, such as (3, 32, 32). By default, that
        of the tensors given to `fit`.
    learning_rate : float
        AdamW's highest rate.
    schedule : {"plateau", "cosine"}
        "plateau" halves the rate on each plateau of the loss, and the third ends training.
        "cosine" runs `max_iter` epochs, over which the rate rises briefly and then falls to 0.
    weight_decay : float
        AdamW's, on weights with two or more axes.
    batch_size : int
        The rankings in each step.
    shuffle : bool
        Whether each epoch deals the rankings into new batches. If not, consecutive rankings stay
        together, which saves a `TwoTower` work where they share their items.
    max_iter : int
        The most epochs.
    early_stopping : bool
        Whether to hold out rankings, watch their loss rather than the training loss, and restore
        the weights that were best for them. With fewer than ten rankings, none is held out.
    validation_fraction : float
        The share of the rankings that early stopping holds out.
    n_iter_no_change : int
        The epochs without progress that make a plateau; more if an epoch has under ten steps.
    tol : float
        The least gain that is progress, as a share of the first epoch's loss.
    ties : {"efron", "breslow"}
        The likelihood of tied items.
    device : str or torch.device, optional
        Where the copy is trained and predicts. By default, where the module is.
    random_state : int, RandomState or None
        Seeds the batches, the ready towers, and the module's own draws, such as dropout.
    verbose : bool or "auto"
        Whether to show progress; "auto" does so on a terminal, after two seconds.

    Attributes
    ----------
    module_ : torch.nn.Module
        The trained copy, in evaluation mode.
    context_shape_, item_shape_ : tuples of ints
        The shapes in which the module gets a context and an item.
    loss_curve_, validation_loss_curve_ : lists of floats
        The NLL of an average ranking, for each epoch.
    n_iter_, best_iter_ : int
        The epochs that were run, and the one whose weights the model has.
    n_items_, item_names_, n_features_in_, feature_names_in_
        As in `BilinPL`.

    References
    ----------
    Schäfer and Hüllermeier (2018). Dyad ranking using Plackett-Luce models based on joint feature
    representations. Machine Learning 107. Section 9 proposes this model.

    Examples
    --------
    >>> from dyad.torch import DeepPL
    >>> X, ranks = [[0.0], [1.0]] * 10, [[1, 2, 3], [3, 2, 1]] * 10
    >>> model = DeepPL(max_iter=30, early_stopping=False, schedule="cosine", random_state=0)
    >>> model.fit(X, ranks).predict([[0.0], [1.0]]).tolist()
    [[1, 2, 3], [3, 2, 1]]
    """

    _uses = frozenset({"contexts", "items", "labels", "dyads", "sparse"})
    _parameter_constraints: ClassVar[dict[str, Any]] = {
        "module": [nn.Module, None],
        "context_shape": [tuple, list, None],
        "item_shape": [tuple, list, None],
        "learning_rate": [POSITIVE],
        "schedule": [StrOptions({"plateau", "cosine"})],
        "weight_decay": [NOT_NEGATIVE],
        "batch_size": [COUNT],
        "shuffle": ["boolean"],
        "max_iter": [COUNT],
        "early_stopping": ["boolean"],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "n_iter_no_change": [COUNT],
        "tol": [NOT_NEGATIVE],
        "ties": [StrOptions({"efron", "breslow"})],
        "device": [str, torch.device, None],
        "random_state": ["random_state"],
        "verbose": VERBOSE,
    }

    def __init__(
        self,
        module: nn.Module | None = None,
        *,
        context_shape: Any = None,
        item_shape: Any = None,
        learning_rate: float = 0.003,
        schedule: str = "plateau",
        weight_decay: float = 0.01,
        batch_size: int = 64,
        shuffle: bool = True,
        max_iter: int = 500,
        early_stopping: bool = True,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 3,
        tol: float = 1e-3,
        ties: str = "efron",
        device: str | torch.device | None = None,
        random_state: Any = None,
        verbose: bool | str = "auto",
    ) -> None:
        self.module = module
        self.context_shape = context_shape
        self.item_shape = item_shape
        self.learning_rate = learning_rate
        self.schedule = schedule
        self.weight_decay = weight_decay
        self.batch_size = batch_size
        self.shuffle = shuffle
        self.max_iter = max_iter
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.tol = tol
        self.ties = ties
        self.device = device
        self.random_state = random_state
        self.verbose = verbose

    @property
    def _inputs(self) -> frozenset[str]:
        if self.module is not None and not is_two_tower(self.module) and _takes(self.module, 3):
            return self._uses
        return self._uses - {"dyads"}

    @property
    def _n_threads(self) -> int:
        return torch.get_num_threads()

    def _unused_sides(self) -> dict[str, str]:
        causes = super()._unused_sides()
        if "dyads" not in self._inputs:
            causes["dyads"] = "they need a module whose forward takes them as a third argument"
        return causes

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        items: Any = None,
        validation: Any = None,
    ) -> Self:
        """Learn from rankings.

        Parameters
        ----------
        X : (n, r) table, (n, ...) tensor, Rankings, None, or shards
            One context for each ranking. An array with three axes holds dyad features, unless
            `context_shape` is set or the module takes none. `Rankings` and shards stand alone,
            without `y`.
        y : Rankings, (n, K) rank matrix, or (n,) labels
            In a rank matrix 1 is best and NaN is unobserved. Labels are top-1 choices.
        sample_weight : (n,) array, optional
            Multiplies the rankings' own weights.
        items : (K, c) table or (K, ...) tensor, optional
            The items' features, in place of any that the rankings carry.
        validation : Rankings or (X, y), optional
            The rankings for early stopping, in place of a share of the training data.

        Returns
        -------
        self
            The fitted model.
        """
        self._validate_params()
        if validation is not None and not self.early_stopping:
            raise ValueError("validation is for early stopping, but early_stopping is False")
        context_shape, item_shape = self._given_shapes()
        X, items = stacked(X, "X"), stacked(items, "the items")
        if len(shape_of(X) or ()) > 2 or "dyads" not in self._inputs:
            context_shape = context_shape or shape_of(X)
        item_shape = item_shape or shape_of(items)
        name, shards = type(self).__name__, list_shards(X) if y is None else None
        if shards is None:
            X = as_pandas(as_rows(X, context_shape, "X"))
            data = read_data(X, from_tensor(y), from_tensor(sample_weight), name)
            if items is not None:
                data = _with_items(data, as_rows(items, item_shape, "the items"))
            data, schema = self._training_data(data, None, None)
            parts = [schema.align(data)]
        elif sample_weight is not None or items is not None:
            raise ValueError("shards carry their own weights and items, so leave those out")
        else:
            data, schema, parts = open_shards(shards, name, self._inputs)
        held = None if validation is None else self._validation(validation, schema, context_shape)
        self._fit_parts(LocalParts.of(*parts), schema, (context_shape, item_shape), held)
        self._remember_contexts(data._contexts)
        self._warn_unused(describe_features(data))
        return self

    def _given_shapes(self) -> _Shapes:
        contexts = read_shape(self.context_shape, "context_shape")
        return contexts, read_shape(self.item_shape, "item_shape")

    def _validation(self, given: Any, schema: Schema, shape: Shape | None) -> Batch:
        if not (isinstance(given, Rankings) or (isinstance(given, tuple) and len(given) == 2)):
            raise TypeError(f"validation must be Rankings or (X, y), not {type(given).__name__}")
        X, y = (given, None) if isinstance(given, Rankings) else given
        try:
            data = read_data(as_rows(X, shape, "X"), from_tensor(y), None, schema.model, schema)
            self._require_preferences(data._arrays)
            return schema.align(data)
        except ValueError as error:
            raise ValueError(f"validation: {error}") from None

    def _fit(self, batch: Batch, schema: Schema) -> None:
        self._fit_parts(LocalParts.of(batch), schema, self._given_shapes(), None)

    def _fit_parts(
        self, parts: LocalParts, schema: Schema, shapes: _Shapes, validation: Batch | None
    ) -> None:
        context_shape = fitted_shape(shapes[0], schema.n_contexts, "context_shape")
        item_shape = fitted_shape(shapes[1], _item_width(schema), "item_shape")
        device, rng = self._device(), check_random_state(self.random_state)
        stats = Training.of(parts, schema, self._likelihood, self._n_threads).stats
        if not stats.weight:
            raise no_preferences(stats.n_rankings, schema.n_items)
        if schema.uses_labels:
            warn_about_labels(stats.label_weights, stats.label_groups, schema)
        share = self.validation_fraction if self.early_stopping and validation is None else 0
        data = Split(parts, self._likelihood, share, schema.uses_labels, rng)
        settings = Settings(*(getattr(self, field.name) for field in fields(Settings)))
        with (
            seeded(rng.randint(2**31 - 1), device),
            torch.enable_grad(),
            Progress(schema.model, self.verbose, unit="steps") as progress,
        ):
            is_single = stats.dtype == np.float32 or device.type == "mps"
            module = self._new_module(schema, is_single, stats.moments).to(device)
            scorer = Scorer(module, context_shape, item_shape, stats.label_weights > 0)
            _check_module(scorer, parts, schema)
            history = train(scorer, data, validation, settings, rng, progress)
        if not history.ended:
            warn(
                f"DeepPL was still improving after max_iter={self.max_iter} epochs; raise it",
                ConvergenceWarning,
            )
        self.module_, self._seen = module, scorer.seen
        self.context_shape_, self.item_shape_ = context_shape, item_shape
        self.loss_curve_, self.validation_loss_curve_ = history.losses, history.validation_losses
        self.n_iter_, self.best_iter_ = len(history.losses), history.best_epoch
        self._remember(schema, stats.dtype, stats.varying)
        if stats.n_informative < stats.n_rankings:
            warn_about_tied(parts.total(count_tied, self._effective_weights), schema.model)

    def _device(self) -> torch.device:
        if self.device is None:
            given = () if self.module is None else self.module.parameters()
            return next((parameter.device for parameter in given), torch.device("cpu"))
        try:
            probe = torch.zeros(1, device=self.device)
            probe.cpu()
        except (RuntimeError, AssertionError, ImportError) as error:
            cause = str(error).partition("\n")[0][:200]
            raise ValueError(f"PyTorch cannot use device={str(self.device)!r}: {cause}") from None
        return probe.device

    def _new_module(
        self, schema: Schema, is_single: bool, moments: FeatureMoments | None = None
    ) -> nn.Module:
        """Return a copy of the module, with any ready towers built."""
        module = TwoTower() if self.module is None else deepcopy(self.module)
        for parameter in module.parameters():
            if not parameter.is_leaf:  # a copy of TorchScript still hangs on its original
                parameter.detach_().requires_grad_()
        if isinstance(module, TwoTower):
            n_labels = schema.n_items if schema.uses_labels else 0
            module._build(
                TowerInput(schema.n_contexts, 0, moments.contexts if moments else None),
                TowerInput(_item_width(schema), n_labels, moments.items if moments else None),
                torch.float32 if is_single else torch.float64,
            )
        return module

    @property
    def _scorer(self) -> Scorer:
        return Scorer(self.module_, self.context_shape_, self.item_shape_, self._seen)

    def _entries(self, batch: Batch) -> Floats:
        return self._scorer.predict(batch)

    def _matrix(self, contexts: Floats, items: Any) -> Floats:
        if not is_two_tower(self.module_):
            return self._matrix_from_entries(contexts, items)
        queries, vectors = self._vectors(contexts, items)
        return queries @ vectors.T

    def _vectors(self, contexts: Floats, items: Any) -> tuple[Floats, Floats]:
        dtype = self._precision(contexts, items if items.ndim == 2 else None)
        with torch.no_grad():
            queries = self._scorer.query_vectors(contexts, np.arange(contexts.shape[0]))
            vectors = self._scorer.item_vectors(items, np.arange(items.shape[0]))
        return as_array(queries).astype(dtype), as_array(vectors).astype(dtype)

    def _rows(
        self, X: Any, items: Any, among: str | None
    ) -> tuple[tuple[int, int], Callable[[slice], Floats]]:
        check_is_fitted(self)
        if among not in (None, "all") or not is_two_tower(self.module_):
            return super()._rows(from_tensor(X), items, among)
        queries, vectors = self._vectors(*self._sides(X, items))
        return (len(queries), len(vectors)), lambda rows: queries[rows] @ vectors.T

    def _best(self, contexts: Floats, items: Any, k: int, excluded: Any) -> tuple[Ints, Floats]:
        if not is_two_tower(self.module_):
            return super()._best(contexts, items, k, excluded)
        queries, vectors = self._vectors(contexts, items)
        shape, dtype = (len(queries), len(vectors)), queries.dtype
        return search(
            lambda rows: Products(queries[rows], vectors),
            shape,
            k,
            dtype,
            excluded,
            self._n_threads,
        )

    def query_vectors(self, X: Any = None) -> Floats:
        """Return a `TwoTower`'s vector for each context.

        Their inner products with `item_vectors` are the utilities, so any inner-product index can
        serve the model.

        Parameters
        ----------
        X : table, tensor, Rankings, or None
            The contexts, as in `decision_function`.

        Returns
        -------
        (n, d) array
            A row for each context.

        Examples
        --------
        >>> import numpy as np
        >>> from dyad.torch import DeepPL
        >>> X, ranks = [[0.0], [1.0]], [[1, 2, 3], [3, 2, 1]]
        >>> model = DeepPL(max_iter=2, schedule="cosine", random_state=0).fit(X, ranks)
        >>> products = model.query_vectors(X) @ model.item_vectors().T
        >>> np.allclose(products, model.decision_function(X), atol=1e-5)
        True
        """
        self._require_towers()
        contexts, items = self._sides(X, None)
        return self._vectors(contexts, items[:0])[0]

    def item_vectors(self, items: Any = None) -> Floats:
        """Return a `TwoTower`'s vector for each item, for any inner-product index.

        Parameters
        ----------
        items : table, tensor, or K names or indices, optional
            As in `decision_function`.

        Returns
        -------
        (K, d) array
            Rows as long as those of `query_vectors`.
        """
        self._require_towers()
        dtype = np.float32 if self._was_float32 else np.float64
        no_contexts = np.empty((0, self._schema.n_contexts), dtype)
        return self._vectors(no_contexts, self._schema.candidates(self._item_rows(items)))[1]

    def _require_towers(self) -> None:
        check_is_fitted(self)
        if not is_two_tower(self.module_):
            raise ValueError(
                f"the utility of a {type(self.module_).__name__} is no product of two vectors; "
                "for vectors, fit a TwoTower"
            )

    def _context_rows(self, X: Any) -> Any:
        """Return contexts as a table; a stack of dyad features stays as it is."""
        X = stacked(X, "X")
        is_cube = self._schema.n_dyad_features and len(self.context_shape_) != 2
        is_cube = is_cube and len(shape_of(X) or ()) == 2
        return as_rows(X, None if is_cube else self.context_shape_, "X")

    def _item_rows(self, items: Any) -> Any:
        return as_rows(items, self.item_shape_, "the items")

    def _given_sides(self, X: Any, items: Any) -> tuple[Floats, Any]:
        return super()._given_sides(self._context_rows(X), self._item_rows(items))

    def _describe_items(self, X: Any, items: Any) -> tuple[Any, Any]:
        return super()._describe_items(X, self._item_rows(items))

    def _read(self, X: Any, y: Any, sample_weight: Any = None) -> tuple[Rankings, Batch]:
        check_is_fitted(self)
        return super()._read(self._context_rows(X), from_tensor(y), from_tensor(sample_weight))

    @classmethod
    def load(cls, path: PathLike, module: nn.Module) -> Self:
        """Return a saved model of your own module, whose code a file does not hold.

        Parameters
        ----------
        path : path
            A file from `save`. If it holds the ready module, `dyad.load` opens it alone.
        module : torch.nn.Module
            One that is built as the saved model's `module` was. A copy gets the weights.

        Returns
        -------
        DeepPL
            The fitted model.

        Examples
        --------
        >>> import tempfile, torch
        >>> from dyad.torch import DeepPL, TwoTower
        >>> def towers():
        ...     return TwoTower(torch.nn.Linear(1, 4), torch.nn.Embedding(3, 4))
        >>> X, ranks = [[0.0], [1.0]], [[1, 2, 3], [3, 2, 1]]
        >>> model = DeepPL(towers(), max_iter=2, schedule="cosine").fit(X, ranks)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     model.save(f"{folder}/model.dyad")
        ...     loaded = DeepPL.load(f"{folder}/model.dyad", towers())
        >>> loaded.predict(X).tolist() == model.predict(X).tolist()
        True
        """
        if not isinstance(module, nn.Module):
            raise TypeError(f"module must be a torch.nn.Module, not {type(module).__name__}")
        token = weights.supplied.set(module)
        try:
            model = load(path)
        finally:
            weights.supplied.reset(token)
        if not isinstance(model, cls):
            raise ValueError(f"{path} holds a {type(model).__name__}; open it with dyad.load")
        if model.module is not module:
            warn(f"{path} holds the ready module, so the one given is not used", UserWarning)
        return model

    def _to_node(self) -> Node:
        node = super()._to_node()
        device = None if self.device is None else str(self.device)
        parameters = node.parameters | {"module": weights.describe(self.module), "device": device}
        state = {"module_": weights.arrays_of(self.module_)} if node.fields else {}
        return Node(node.name, node.fields | state, parameters)

    @classmethod
    def _from_node(cls, node: Node) -> Self:
        module = weights.module_for(node.parameters["module"])
        return super()._from_node(replace(node, parameters=node.parameters | {"module": module}))

    def _is_sound(self) -> bool:
        schema = self._schema
        return (
            super()._is_sound()
            and np.prod(self.context_shape_) == schema.n_contexts
            and np.prod(self.item_shape_) == _item_width(schema)
            and self._seen.dtype == bool
            and self._seen.shape == (schema.n_items * schema.uses_labels,)
        )

    def _finish_loading(self) -> None:
        try:
            device = self._device()
        except ValueError as error:
            warn(f"{error}; the model is loaded on the CPU", UserWarning)
            device = torch.device("cpu")
        with seeded(0, torch.device("cpu")):
            module = self._new_module(self._schema, self._was_float32 or device.type == "mps")
        weights.fill(module, vars(self)["module_"])
        self.module_ = module.to(device).eval()
        super()._finish_loading()


def _item_width(schema: Schema) -> int:
    return 0 if schema.items is None else schema.widths[1]


def _takes(module: nn.Module, n_arguments: int) -> bool:
    if isinstance(module, torch.jit.ScriptModule):
        forward: Any = module.forward
        arguments = forward.schema.arguments[1:]
        return sum(not a.has_default_value() for a in arguments) <= n_arguments <= len(arguments)
    try:
        inspect.signature(module.forward).bind(*range(n_arguments))
    except TypeError:
        return False
    except ValueError:  # compiled code may have no signature
        pass
    return True


def _with_items(data: Rankings, items: Any) -> Rankings:
    """Return the rankings with a table of item features; a data frame is joined by its index."""
    table = read_side(items, "items")
    if table.ids is not None and data.item_names is not None:
        table = table.join(data.item_names, "items")
    if len(table) != data.n_items:
        raise ValueError(f"items has {len(table)} rows, but the rankings have {data.n_items} items")
    names = table.index if data.item_names is None else data.item_names
    encodings = replace(data._encodings, items=None)
    return data._replace(items=table, item_names=names, encodings=encodings)


def _check_module(scorer: Scorer, parts: LocalParts, schema: Schema) -> None:
    """Try the module on one ranking, which also gives lazy layers their sizes."""
    module = scorer.module
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise ValueError("the module has no weights that require a gradient, so nothing to learn")
    if not _takes(module, 3 if schema.n_dyad_features else 2):
        raise TypeError(
            "the module's forward must take (contexts, items), and dyad features as a third "
            "argument only if the data have them"
        )
    part = next(part for part in parts if part.arrays.n_entries)
    module.eval()
    try:
        scorer.predict(part.take(np.argmax(part.arrays.lengths > 0).reshape(1)))
    except (RuntimeError, IndexError) as error:
        items = "int64 labels" if schema.uses_labels else f"of shape {scorer.item_shape}"
        raise ValueError(
            f"the module fails on contexts of shape {scorer.context_shape} and items that are "
            f"{items}: {error}"
        ) from error
