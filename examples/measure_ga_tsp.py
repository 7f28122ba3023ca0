"""Measure genetic algorithms on travelling-salesman problems, and write three CSV files.

This makes the data set behind ``dyad demo`` and ``dyad.datasets.load_ga_tsp``:

    python examples/measure_ga_tsp.py src/dyad/data/ga_tsp

The design follows section 8.4 of Schäfer and Hüllermeier (2018): roulette-wheel selection,
exchange mutation, ten elite tours, three crossovers, and three landmarkers that describe a
problem. It is reduced to run in minutes: 100 problems rather than 246, and 200 generations
rather than 500. A mutation rate is the chance that a child has two cities exchanged. The
rates span 0.02 to 0.4 rather than 0.08 to 0.12, so that their effect shows in five runs.
"""

import argparse
import itertools
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from numba import njit
from numpy.typing import NDArray
from scipy.spatial.distance import cdist
from tqdm import tqdm

CROSSOVERS = ("CX", "OX", "PMX")
CROSSOVER_RATES = (0.5, 0.6, 0.7, 0.8, 0.9)
MUTATION_RATES = (0.02, 0.05, 0.1, 0.2, 0.4)
LANDMARKER_RATES = (0.6, 0.1)
POPULATION = 100
ELITE = 10

Tour = NDArray[np.int64]
Distances = NDArray[np.float64]


@njit(nogil=True)
def cycle_crossover(mother: Tour, father: Tour, position: Tour, child: Tour) -> None:
    """Take one cycle of positions from the mother and the rest from the father."""
    for i in range(len(child)):
        child[i] = father[i]
    start = i = np.random.randint(len(child))
    while True:
        child[i] = mother[i]
        i = position[father[i]]
        if i == start:
            break


@njit(nogil=True)
def order_crossover(
    mother: Tour, father: Tour, position: Tour, child: Tour, low: int, high: int
) -> None:
    """Keep the mother's slice, and fill up in the father's order from the slice's end."""
    n = len(child)
    for i in range(low, high):
        child[i] = mother[i]
    free = high % n
    for i in range(high, high + n):
        city = father[i if i < n else i - n]
        if not low <= position[city] < high:
            child[free] = city
            free = free + 1 if free + 1 < n else 0


@njit(nogil=True)
def mapped_crossover(
    mother: Tour, father: Tour, position: Tour, child: Tour, low: int, high: int
) -> None:
    """Keep the mother's slice and the father's other positions, mapping clashes away."""
    for i in range(len(child)):
        if low <= i < high:
            child[i] = mother[i]
        else:
            city = father[i]
            while low <= position[city] < high:
                city = father[position[city]]
            child[i] = city


@njit(nogil=True)
def cross(kind: int, mother: Tour, father: Tour, position: Tour, child: Tour) -> None:
    """Write the child of two tours; ``position`` is scratch space."""
    n = len(child)
    for i in range(n):
        position[mother[i]] = i
    a, b = np.random.randint(n), np.random.randint(n)
    if kind == 0:
        cycle_crossover(mother, father, position, child)
    elif kind == 1:
        order_crossover(mother, father, position, child, min(a, b), max(a, b) + 1)
    else:
        mapped_crossover(mother, father, position, child, min(a, b), max(a, b) + 1)


@njit(nogil=True)
def tour_lengths(distances: Distances, tours: Tour) -> NDArray[np.float64]:
    """Return the length of each closed tour."""
    lengths = np.empty(len(tours))
    for t, tour in enumerate(tours):
        total = distances[tour[-1], tour[0]]
        for i in range(1, len(tour)):
            total += distances[tour[i - 1], tour[i]]
        lengths[t] = total
    return lengths


@njit(nogil=True)
def evolve(
    distances: Distances,
    kind: int,
    crossover_rate: float,
    mutation_rate: float,
    generations: int,
    seed: int,
) -> float:
    """Run one genetic algorithm and return the length of its shortest tour."""
    np.random.seed(seed)
    n = len(distances)
    tours = np.empty((POPULATION, n), np.int64)
    for t in range(POPULATION):
        tours[t] = np.random.permutation(n)
    children, position = np.empty_like(tours), np.empty(n, np.int64)
    for _ in range(generations):
        lengths = tour_lengths(distances, tours)
        children[:ELITE] = tours[np.argsort(lengths)[:ELITE]]
        wheel = np.cumsum(1 / lengths)
        for child in children[ELITE:]:
            mother = tours[np.searchsorted(wheel, np.random.random() * wheel[-1])]
            if np.random.random() < crossover_rate:
                father = tours[np.searchsorted(wheel, np.random.random() * wheel[-1])]
                cross(kind, mother, father, position, child)
            else:
                for i in range(n):
                    child[i] = mother[i]
            if np.random.random() < mutation_rate:
                a, b = np.random.randint(n), np.random.randint(n)
                child[a], child[b] = child[b], child[a]
        tours, children = children, tours
    return float(tour_lengths(distances, tours).min())


def measure(
    problem: int, settings: list[tuple[str, float, float]], runs: int, generations: int
) -> list[float]:
    """Return each setting's mean tour length on the problem with ``10 + problem`` cities."""
    rng = np.random.default_rng(problem)
    cities = rng.uniform(1, 100, size=(10 + problem, 2))
    distances = cdist(cities, cities)
    return [
        sum(
            evolve(distances, CROSSOVERS.index(kind), crossover, mutation, generations, seed)
            for seed in rng.integers(2**31, size=runs)
        )
        / runs
        for kind, crossover, mutation in settings
    ]


def main() -> None:
    """Run every setting on every problem and write the tables."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="where to write the CSV files")
    parser.add_argument("--problems", type=int, default=100)
    parser.add_argument("--runs", type=int, default=5, help="runs averaged for each result")
    parser.add_argument("--generations", type=int, default=200)
    args = parser.parse_args()

    settings = list(itertools.product(CROSSOVERS, CROSSOVER_RATES, MUTATION_RATES))
    with ThreadPoolExecutor() as pool:
        rows = pool.map(
            lambda problem: measure(problem, settings, args.runs, args.generations),
            range(args.problems),
        )
        lengths = np.array(list(tqdm(rows, total=args.problems, unit="problem")))

    n_cities = 10 + np.arange(args.problems)
    names = pd.Index([f"tsp{n:03d}" for n in n_cities], name="problem")
    configurations = pd.DataFrame(
        settings,
        columns=["crossover", "crossover_rate", "mutation_rate"],
        index=pd.Index([f"{k}-{c}-{m}" for k, c, m in settings], name="configuration"),
    )
    results = pd.DataFrame(lengths.round(2), index=names, columns=configurations.index)
    landmarkers = configurations.index[[s[1:] == LANDMARKER_RATES for s in settings]]
    problems = results[landmarkers].set_axis([f"landmarker_{k}" for k in CROSSOVERS], axis=1)
    problems.insert(0, "n_cities", n_cities)

    args.folder.mkdir(parents=True, exist_ok=True)
    problems.to_csv(args.folder / "problems.csv")
    configurations.drop(landmarkers).to_csv(args.folder / "configurations.csv")
    long = results.drop(columns=landmarkers).stack().rename("tour_length")
    long.to_csv(args.folder / "results.csv")


if __name__ == "__main__":
    main()
