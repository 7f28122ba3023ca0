"""Fitting on a Dask cluster. It needs the extra ``[dask]``."""

import asyncio
import os
import time
import weakref
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import reduce
from itertools import count
from typing import Any
from uuid import uuid4

from dyad._utils.extras import import_extra
from dyad._utils.typing import PathLike
from dyad.models.parametric import ParametricPL
from dyad.rankings import Rankings, files
from dyad.rankings.shards import Shard, ShardSchema, list_shards, without_items
from dyad.solvers.parts import LocalParts, Parts, add
from dyadcore.parallel import count_threads

__all__ = ["fit"]

_MOST_FAILURES = 5  # in a row, of one request
_PATIENCE = 120.0  # seconds without any worker


def fit(model: Any, shards: Any, client: Any = None, *, checkpoint: PathLike | None = None) -> Any:
    """Fit a model to shards that stay on a cluster's workers, and return it.

    The solver runs here, as in a local fit. Each evaluation sends the parameters to the workers,
    and sums the shards' losses and gradients in their order. The shards of a worker that dies
    move to the others, and the result is the same.

    Parameters
    ----------
    model : a linear model, or PLNet
        With a full-batch solver: "lbfgs" or "mm".
    shards : list of Rankings or of their files, or a folder from `Rankings.save_shards`
        Every worker must see the files, under the same paths.
    client : distributed.Client or a scheduler's address, optional
        By default, a local cluster runs for the fit. Like any code that starts processes, a
        script then needs ``if __name__ == "__main__":``.
    checkpoint : path, optional
        As in the model's `fit`.

    Returns
    -------
    model
        The same object, fitted.

    Examples
    --------
    A cluster of threads, on this machine alone, stands in for a real one:

    >>> import distributed
    >>> import dyad
    >>> data = dyad.datasets.make_dyad_ranking(40, 5, random_state=0)
    >>> shards = data.save_shards("shards", 2)
    >>> local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    >>> with distributed.Client(processes=False, n_workers=1, **local) as client:
    ...     model = dyad.distributed.fit(dyad.BilinPL(alpha=1.0), shards, client)
    >>> model.predict(data).shape
    (40, 5)
    """
    if isinstance(model, type):
        raise TypeError(f"pass a model, as in {model.__name__}(), and not its class")
    if not isinstance(model, ParametricPL):
        raise ValueError(
            f"{type(model).__name__} has no full-batch objective to distribute; the linear models "
            "and PLNet have"
        )
    if not model._can_distribute:
        raise ValueError(
            f"{type(model).__name__} has factors for each context, and stays on one machine; its "
            "own fit takes shards"
        )
    model._validate_params()
    if getattr(model, "solver", "lbfgs") not in ("lbfgs", "mm"):
        raise ValueError(
            f"solver={model.solver!r} takes one step after another, and stays on one machine; "
            "use solver='lbfgs'"
        )
    if getattr(model, "device", None) is not None:
        raise ValueError(
            "a cluster's workers use the compiled kernels; leave out the device, or give the "
            "shards to the model's own fit"
        )
    listed = list_shards([shards] if isinstance(shards, Rankings) else shards)
    if listed is None:
        raise ValueError("shards must be a folder, or a list of Rankings or of their files")
    with _connected(client, len(listed)) as client:
        cluster = _Cluster(client, listed)
        try:
            shard_schema = cluster.describe(type(model).__name__, model._inputs, model._formula)
            n_threads = min(cluster.workers().values()) if model.n_jobs is None else None
            model._fit_parts(_RemoteParts(cluster, 0), shard_schema.schema, checkpoint, n_threads)
            model._warn_unused(shard_schema.features)
        finally:
            cluster.close()
    return model


def _dask() -> Any:
    return import_extra("distributed", "dask", "fitting on a cluster")


def _local_cluster(n_workers: int, n_threads: int) -> Any:
    """Start worker processes; everything listens on loopback."""
    with _keeping_environment():
        return _dask().LocalCluster(
            n_workers=n_workers,
            threads_per_worker=n_threads,
            host="127.0.0.1",
            dashboard_address=None,
            worker_dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False},
            memory_limit=0,  # Dask would count a mapped file's cache as memory in use
        )


@contextmanager
def _keeping_environment() -> Iterator[None]:
    """Dask sets its workers' variables in this process, whose later children would get one core."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _connected(client: Any, n_shards: int) -> Iterator[Any]:
    dask = _dask()
    with ExitStack() as stack:
        if client is None:
            cores = count_threads(None)
            cluster = _local_cluster(min(cores, n_shards), max(1, cores // n_shards))
            client = stack.enter_context(cluster)
        if not isinstance(client, dask.Client):
            client = stack.enter_context(dask.Client(client, set_as_default=False))
        yield client


@dataclass
class _Held:
    """What a worker holds for one fit. A stage is the shards after some `map`."""

    shard_schema: ShardSchema
    recipes: dict[int, tuple[int, Any, Any]] = field(default_factory=dict)
    stages: dict[int, dict[int, LocalParts]] = field(default_factory=dict)

    def adopt(self, shards: list[tuple[Shard, str | None]]) -> None:
        opened = [shard.opened() for shard, _ in shards]
        for (shard, digest), data in zip(shards, opened, strict=True):
            batch = self.shard_schema.aligned(shard.name, data, digest or files.items_digest(data))
            self.stages.setdefault(0, {})[shard.number] = LocalParts.of(batch)

    def parts(self, stage: int, number: int) -> LocalParts:
        made = self.stages.setdefault(stage, {})
        if number not in made:
            parent, function, args = self.recipes[stage]
            made[number] = self.parts(parent, number).map(function, *args)
        return made[number]

    def serve(self, request: "_Request") -> dict[int, Any]:
        self.recipes |= request.recipes
        for stage in self.recipes.keys() - request.live:
            del self.recipes[stage]
            self.stages.pop(stage, None)
        return {
            number: self.parts(request.stage, number).total(
                request.function, *request.args, combine=request.combine
            )
            for number in self.stages.get(0, ())
        }


@dataclass(frozen=True)
class _Request:
    stage: int
    function: Callable[..., Any]
    args: tuple[Any, ...]
    combine: Callable[[Any, Any], Any]
    live: set[int]
    recipes: dict[int, tuple[int, Any, Any]]


@dataclass(frozen=True)
class _Failure:
    """An error of the work itself, as opposed to one of the network."""

    error: Exception


async def _in_thread(work: Callable[..., Any], key: str, *args: Any, dask_worker: Any) -> Any:
    """Do the work beside the worker's event loop, which must go on answering."""
    held = vars(dask_worker).setdefault("dyad_fits", {})
    try:
        return await asyncio.to_thread(work, held, key, *args)
    except Exception as error:
        return _Failure(error)


def _describe(_: Any, __: str, shard: Shard, *needs: Any) -> ShardSchema:
    return ShardSchema.of(shard.opened(), *needs)


def _adopt(held: dict[str, _Held], key: str, shard_schema: Any, recipes: Any, shards: Any) -> None:
    if shard_schema is not None:
        held[key] = _Held(shard_schema, recipes)
    held[key].adopt(shards)


def _serve(held: dict[str, _Held], key: str, request: _Request) -> dict[int, Any]:
    return held[key].serve(request) if key in held else {}


def _forget(key: str, dask_worker: Any) -> None:
    getattr(dask_worker, "dyad_fits", {}).pop(key, None)


def _stay() -> None:
    """Be a task until the client cancels it or goes away, without taking a worker's thread."""
    dask = _dask()
    worker = dask.get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    dask.secede()
    while task.state != "cancelled" and worker.status != dask.Status.closed:
        time.sleep(0.1)


class _Cluster:
    """Places shards on workers, and asks them all at once.

    It talks to the workers directly. As tasks, the shards could be moved by work stealing, and
    each evaluation would wait for the scheduler. But a scheduler that sees no tasks starts no
    workers, retires those it has, or shuts down, so each worker in use gets one that just waits.
    """

    def __init__(self, client: Any, shards: list[Shard]) -> None:
        self.client, self.shards, self.key = client, shards, uuid4().hex
        self.homes: dict[int, str] = {}
        self.recipes: dict[int, tuple[int, Any, Any]] = {}
        self.sent: set[int] = set()
        self.stage_numbers = count(1)
        self.claims: dict[str | None, Any] = {}
        self.shard_schema: ShardSchema
        self._claim(None)

    def _claim(self, worker: str | None) -> None:
        """Show the scheduler that this fit needs a worker; None is any."""
        if worker not in self.claims:
            key = f"dyad_fit-{uuid4().hex}"
            self.claims[worker] = self.client.submit(_stay, key=key, workers=worker)

    def close(self) -> None:
        """Let the workers go, and free their shards."""
        with suppress(OSError):  # a lost scheduler must not hide the error that it caused
            self.client.run(_forget, self.key, on_error="ignore")
            self.client.cancel(list(self.claims.values()))

    def workers(self) -> dict[str, int]:
        """Return each worker's threads, once there is a worker."""
        deadline = time.monotonic() + _PATIENCE
        while not (threads := self.client.nthreads()):
            if time.monotonic() > deadline:
                raise ConnectionError(
                    f"the cluster has had no worker for {_PATIENCE:.0f} seconds; start some, and "
                    "fit once they have arrived"
                )
            time.sleep(0.1)
        return dict(sorted(threads.items()))

    def _run(self, work: Callable[..., Any], *args: Any, on: str | None = None) -> dict[str, Any]:
        """Return the answers of the workers that could be reached."""
        answers = self.client.run(
            _in_thread, work, self.key, *args, workers=on and [on], on_error="return"
        )
        for answer in answers.values():
            if isinstance(answer, _Failure):
                raise answer.error
            if isinstance(answer, Exception) and not isinstance(answer, OSError):
                raise answer
        return {name: answer for name, answer in answers.items() if not isinstance(answer, OSError)}

    def describe(self, model: str, uses: frozenset[str], formula: str | None) -> ShardSchema:
        """Find the first shard's schema, on a worker if the file is only there."""
        first, needs = self.shards[0], (model, uses, formula)
        if not isinstance(first.source, str) or os.path.exists(first.source):
            self.shard_schema = _describe(None, "", first, *needs)
        elif found := self._run(_describe, first, *needs, on=next(iter(self.workers()))):
            (self.shard_schema,) = found.values()
        else:
            raise ConnectionError(f"a worker died while it opened {first.name}")
        return self.shard_schema

    def _place(self, numbers: list[int]) -> None:
        """Give each shard to the worker that has the fewest; the item table goes there once."""
        loads = {name: list(self.homes.values()).count(name) for name in self.workers()}
        known, given = {name for name, load in loads.items() if load}, {}
        for number in numbers:
            given[number] = min(loads, key=loads.__getitem__)
            loads[given[number]] += 1

        for name in set(given.values()):
            self._claim(name)

        def send(name: str) -> None:
            shards = [without_items(self.shards[n]) for n in given if given[n] == name]
            shard_schema = None if name in known else self.shard_schema
            if self._run(_adopt, shard_schema, dict(self.recipes), shards, on=name):
                self.homes |= {n: name for n in given if given[n] == name}

        with ThreadPoolExecutor(16) as pool:
            list(pool.map(send, sorted(set(given.values()))))

    def ask(self, stage: int, function: Any, args: Any, combine: Any) -> list[Any]:
        """Return each shard's result, in order."""
        results: dict[int, Any] = {}
        for _ in range(_MOST_FAILURES):
            if homeless := [n for n in range(len(self.shards)) if n not in self.homes]:
                self._place(homeless)
            recipes = dict(self.recipes)
            new = {number: recipes[number] for number in recipes.keys() - self.sent}
            answers = self._run(_serve, _Request(stage, function, args, combine, {*recipes}, new))
            self.sent = {*recipes}
            self.homes = {n: name for name, answer in answers.items() for n in answer}
            for answer in answers.values():
                results |= answer
            if len(results) == len(self.shards):
                return [results[n] for n in range(len(self.shards))]
        lost = next(shard for shard in self.shards if shard.number not in results)
        raise ConnectionError(
            f"{_MOST_FAILURES} workers in a row died while they held {lost.name}; "
            "do they run out of memory?"
        )


class _RemoteParts(Parts):
    def __init__(self, cluster: _Cluster, stage: int, parent: Parts | None = None) -> None:
        # A stage may have to be made again from its parent, so that must outlive it.
        self._cluster, self._stage, self._parent = cluster, stage, parent
        weakref.finalize(self, cluster.recipes.pop, stage, None)

    def map(self, function: Callable[..., Any], *args: Any) -> Parts:
        stage = next(self._cluster.stage_numbers)
        self._cluster.recipes[stage] = self._stage, function, args
        return _RemoteParts(self._cluster, stage, self)

    def total(
        self, function: Callable[..., Any], *args: Any, combine: Callable[[Any, Any], Any] = add
    ) -> Any:
        return reduce(combine, self._cluster.ask(self._stage, function, args, combine))
