"""Learn which handwritten characters look alike: the paper's section 8.5, and then end to end.

    pip install 'dyadrank[torch]' huggingface_hub safetensors
    python examples/omniglot.py FOLDER

FOLDER holds images_background_small1.zip, images_background_small2.zip and all_runs.zip, from
python/ and python/one-shot-classification/ of github.com/brendenlake/omniglot.
"""

import argparse
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from sklearn.preprocessing import normalize
from torch import Tensor, nn

import dyad
from dyad.torch import DeepPL, TwoTower

Array = NDArray[Any]
# A one-shot run: its queries, one example of each character, and each query's example.
Run = tuple[Array, Array, Array]

SIDE = 32
WAYS = 20
HELD_OUT = "Balinese", "Early_Aramaic"
ALPHABETS_PER_EPISODE, CHARACTERS_PER_ALPHABET = 4, 16


def read_picture(archive: ZipFile, name: str) -> Array:
    """Return the square around a drawing as a (1, SIDE, SIDE) array, in which ink is 1."""
    with archive.open(name) as file:
        picture = ImageOps.invert(Image.open(file).convert("L"))
    left, top, right, bottom = picture.getbbox()
    x, y, reach = (left + right) / 2, (top + bottom) / 2, 0.6 * max(right - left, bottom - top)
    picture = picture.crop((x - reach, y - reach, x + reach, y + reach))
    return np.asarray(picture.resize((SIDE, SIDE), Image.Resampling.BILINEAR), "f")[None] / 255


def read_background(folder: Path) -> tuple[Array, Array]:
    """Return the drawings as (characters, drawers, 1, SIDE, SIDE), and their alphabets."""
    drawings: dict[tuple[str, ...], dict[str, Array]] = {}
    for number in 1, 2:  # two alphabets are in both sets
        with ZipFile(folder / f"images_background_small{number}.zip") as archive:
            for name in sorted(name for name in archive.namelist() if name.endswith(".png")):
                _, alphabet, character, file = name.split("/")
                drawings.setdefault((alphabet, character), {})[file] = read_picture(archive, name)
    pictures = np.array([list(character.values()) for character in drawings.values()])
    return pictures, np.array([alphabet for alphabet, _ in drawings])


def read_runs(folder: Path) -> list[Run]:
    """Return the official runs."""
    runs = []
    with ZipFile(folder / "all_runs.zip") as archive:
        for key in sorted(name for name in archive.namelist() if name.endswith("labels.txt")):
            names = archive.read(key).decode().split()
            examples, answers = np.unique(names[1::2], return_inverse=True)
            sides = [[read_picture(archive, n) for n in side] for side in (names[::2], examples)]
            runs.append((np.array(sides[0]), np.array(sides[1]), answers))
    return runs


def draw_runs(pictures: Array, alphabets: Array, n: int, rng: np.random.Generator) -> list[Run]:
    """Return runs like the official ones: characters of one alphabet, by two drawers."""
    runs = []
    for alphabet in np.resize(np.unique(alphabets), n):
        characters = rng.permutation(np.flatnonzero(alphabets == alphabet))[:WAYS]
        first, second = rng.choice(pictures.shape[1], 2, replace=False)
        answers = np.arange(len(characters))
        runs.append((pictures[characters, first], pictures[characters, second], answers))
    return runs


def with_turns(pictures: Array, alphabets: Array) -> tuple[Array, Array]:
    """Count each alphabet's quarter turns as new alphabets; those are numbered."""
    names, numbers = np.unique(alphabets, return_inverse=True)
    turned = np.concatenate([np.rot90(pictures, turn, axes=(3, 4)) for turn in range(4)])
    return turned, np.concatenate([numbers + turn * len(names) for turn in range(4)])


class Block(nn.Module):
    """A residual block of ResNet-18, under the names that its published weights have."""

    def __init__(self, before: int, width: int) -> None:
        """Halve the picture's size if the width grows."""
        super().__init__()
        stride = width // before
        self.conv1 = nn.Conv2d(before, width, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        self.downsample = nn.Sequential()
        if stride > 1:
            shortcut = nn.Conv2d(before, width, 1, stride, bias=False)
            self.downsample.extend([shortcut, nn.BatchNorm2d(width)])

    def forward(self, x: Tensor) -> Tensor:
        """Add a correction to the input."""
        correction = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu()))
        return (self.downsample(x) + correction).relu()


class Network(nn.Module):
    """ResNet-18's first two stages, for grey pictures, which it distorts a little in training."""

    def __init__(self) -> None:
        """Start from random weights."""
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(1, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128), Block(128, 128))

    def forward(self, pictures: Tensor) -> Tensor:
        """Return the last stage's whole map as a vector."""
        if self.training:
            noise = (2 * torch.rand(len(pictures), 2, 3) - 1) * torch.tensor([0.2, 0.2, 0.15])
            grid = nn.functional.affine_grid(torch.eye(2, 3) + noise, pictures.shape, False)
            pictures = nn.functional.grid_sample(pictures, grid.to(pictures), align_corners=False)
        x = self.conv1(4 * pictures)  # about the range of ImageNet's standardised pixels
        x = self.bn1(x.contiguous(memory_format=torch.channels_last)).relu()
        return self.layer2(self.layer1(nn.functional.max_pool2d(x, 3, 2, 1))).flatten(1)


def pretrained() -> Network:
    """Return the network with its weights from ImageNet; they are downloaded once."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    weights["conv1.weight"] = weights["conv1.weight"].sum(dim=1, keepdim=True)
    network = Network()
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    return network.to(memory_format=torch.channels_last)


def features(network: Network, pictures: Array) -> Array:
    """Return the network's vectors, as it is."""
    with torch.no_grad():
        batches = torch.from_numpy(pictures).split(256)
        return torch.cat([network.eval()(batch) for batch in batches]).numpy()


def episodes(pictures: Array, alphabets: Array, n: int, rng: np.random.Generator) -> dyad.Rankings:
    """Return n episodes: in each, drawings of some characters rank a second drawing of each."""
    n_drawers = pictures.shape[1]
    members = [np.flatnonzero(alphabets == alphabet) for alphabet in np.unique(alphabets)]
    ways = min(CHARACTERS_PER_ALPHABET, *map(len, members))
    queries, lists = [], []
    for _ in range(n):
        chosen = rng.choice(len(members), ALPHABETS_PER_EPISODE, replace=False)
        characters = np.concatenate([rng.permutation(members[one])[:ways] for one in chosen])
        drawers = rng.random((n_drawers, len(characters))).argsort(axis=0)[:2]
        query, examples = characters * n_drawers + drawers
        queries.append(query)
        lists.extend(np.roll(examples, -place) for place in range(len(examples)))
    table, (n_rankings, length) = pictures.reshape(-1, SIDE * SIDE), np.shape(lists)
    return dyad.Rankings.from_csr(
        np.arange(n_rankings + 1) * length,
        np.concatenate(lists),
        np.concatenate(queries),
        ranks=np.tile(np.arange(length) > 0, n_rankings) + 1,  # the same character, then a tie
        contexts=table,
        items=table,
    )


def train_end_to_end(network: Network, rankings: dyad.Rankings) -> DeepPL:
    """Train a copy of the network as both towers, with one step for each episode."""
    model = DeepPL(
        TwoTower(network, network, cosine=True),
        context_shape=(1, SIDE, SIDE),
        item_shape=(1, SIDE, SIDE),
        learning_rate=0.01,
        weight_decay=0.1,
        schedule="cosine",
        batch_size=int(rankings.offsets[1]),
        shuffle=False,
        max_iter=1,
        early_stopping=False,
        random_state=0,
    )
    return model.fit(rankings)


def accuracy(similarity: Callable[[Array, Array], Array], runs: list[Run]) -> float:
    """Return the share of queries whose most similar example shows their character."""
    right = [similarity(queries, examples).argmax(1) == key for queries, examples, key in runs]
    return float(np.concatenate(right).mean())


def compare(
    network: Network, pictures: Array, alphabets: Array, runs: list[Run], n_episodes: int
) -> DeepPL:
    """Print the accuracy of the three methods, and return the last."""
    pictures, alphabets = with_turns(pictures, alphabets)
    known = features(network, pictures.reshape(-1, 1, SIDE, SIDE))
    centre = known.mean(axis=0)

    def vectors(drawings: Array) -> Array:
        return normalize(features(network, drawings) - centre)

    def report(name: str, similarity: Callable[[Array, Array], Array]) -> None:
        print(f"{name:12}{accuracy(similarity, runs):>8.2%}", flush=True)

    report("cosine", lambda a, b: vectors(a) @ vectors(b).T)
    characters = np.repeat(np.arange(len(pictures)), pictures.shape[1])
    sidra = dyad.SiDRa(random_state=0).fit(normalize(known - centre), characters)
    report("SiDRa", lambda a, b: sidra.similarity(vectors(a), vectors(b)))
    rankings = episodes(pictures, alphabets, n_episodes, np.random.default_rng(0))
    model = train_end_to_end(network, rankings)
    report("end to end", model.decision_function)
    return model


def draw_map(model: DeepPL, runs: list[Run], path: Path) -> None:
    """Unfold the similarities among the drawings of some runs, as in the paper's Fig. 10."""
    drawings = np.concatenate([side for run in runs for side in run[:2]])
    fitted = dyad.unfold(model, drawings, drawings, dissimilarity="rank", init="svd")
    ax = dyad.plot.thumbnails(fitted.item_embedding_, drawings[:, 0], size=20)
    ax.figure.savefig(path, dpi=110)


def main() -> None:
    """Train on the background alphabets, and test on others."""
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="the folder with Omniglot's three ZIP files")
    parser.add_argument("--episodes", type=int, default=1200, help="the steps of training")
    parser.add_argument("--map", type=Path, default="omniglot.png", help="where to draw the map")
    parser.add_argument(
        "--held-out",
        action="store_true",
        help="to choose settings: test on two background alphabets, not on the official runs",
    )
    args, start = parser.parse_args(), time.perf_counter()
    pictures, alphabets = read_background(args.folder)
    if args.held_out:
        held = np.isin(alphabets, HELD_OUT)
        runs = draw_runs(pictures[held], alphabets[held], 100, np.random.default_rng(0))
        pictures, alphabets = pictures[~held], alphabets[~held]
    else:
        runs = read_runs(args.folder)
    print(f"Accuracy on {len(runs)} one-shot runs, after training on {len(pictures)} characters")
    model = compare(pretrained(), pictures, alphabets, runs, args.episodes)
    draw_map(model, runs[::2], args.map)
    print(f"The map is in {args.map}. All this took {time.perf_counter() - start:.0f} s.")


if __name__ == "__main__":
    main()
