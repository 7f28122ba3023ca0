"""Write the simulated log of the manual: 300 people rate some of 120 films.

python examples/simulate_films.py examples/films
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

N_USERS, N_FILMS = 300, 120
GENRES = np.array(["action", "comedy", "crime", "drama", "horror", "romance"])


def main(folder: Path) -> None:
    """Write ratings.csv and films.csv."""
    rng = np.random.default_rng(0)
    genre = rng.integers(len(GENRES), size=N_FILMS)
    year = rng.integers(1970, 2025, N_FILMS)
    utility = rng.normal(0, 1.5, (N_USERS, len(GENRES)))[:, genre]
    utility += np.outer(rng.normal(0, 0.05, N_USERS), year - year.mean())
    utility += rng.normal(0, 0.7, N_FILMS)
    places = (-utility - rng.gumbel(size=utility.shape)).argsort(axis=1).argsort(axis=1)
    user, film = np.nonzero(places < rng.integers(8, 25, (N_USERS, 1)))
    stars = 3.5 + 0.4 * (utility[user, film] - 2) + rng.normal(0, 0.7, len(user))
    ratings = pd.DataFrame({"userId": user + 1, "movieId": film + 1})
    ratings["rating"] = stars.round().clip(1, 5).astype(int)
    ratings["timestamp"] = rng.integers(1_700_000_000, 1_730_000_000, len(user))
    films = pd.DataFrame({"movieId": range(1, N_FILMS + 1), "genre": GENRES[genre], "year": year})
    ratings.to_csv(folder / "ratings.csv", index=False)
    films.to_csv(folder / "films.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
