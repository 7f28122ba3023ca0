"""The Omniglot example, on a few made-up characters and a network without its download."""

import importlib.util
import re
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import torch
from PIL import Image

N_CHARACTERS = 5


def draw(archive, name, character, rng):
    """Write a character's own pattern of blocks, at a random place on white paper."""
    ink = np.random.default_rng(character).random((4, 4)) < 0.5
    ink[0, 0] = ink[-1, -1] = True
    paper, (top, left) = np.ones((40, 40), bool), rng.integers(0, 20, 2)
    paper[top : top + 20, left : left + 20] = ~np.kron(ink, np.ones((5, 5), bool))
    with archive.open(name, "w") as file:
        Image.fromarray(paper).save(file, "PNG")


def write_archives(folder):
    rng = np.random.default_rng(0)
    for number, alphabets in (1, [0, 1]), (2, [1, 2]):
        name = f"images_background_small{number}"
        with ZipFile(folder / f"{name}.zip", "w") as archive:
            for row, character, drawer in np.ndindex(2, N_CHARACTERS, 3):
                path = f"{name}/{alphabets[row]}/{character}/{drawer}.png"
                draw(archive, path, 10 * alphabets[row] + character, rng)
    with ZipFile(folder / "all_runs.zip", "w") as archive:
        lines = []
        for query, character in enumerate(rng.permutation(N_CHARACTERS)):
            names = f"run01/test/item{query}.png", f"run01/training/class{character}.png"
            for name in names:
                draw(archive, name, 100 + character, rng)
            lines.append(" ".join(names))
        archive.writestr("run01/class_labels.txt", "\n".join(lines))


def test_the_example_runs_and_knows_a_character_again(tmp_path, monkeypatch, capsys):
    path = Path(__file__).parents[2] / "examples" / "omniglot.py"
    spec = importlib.util.spec_from_file_location("omniglot", path)
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    example.SIDE, example.pretrained = 8, example.Network
    write_archives(tmp_path)
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["omniglot.py", ".", "--episodes", "3"])
    example.main()
    printed = capsys.readouterr().out
    assert "on 1 one-shot runs, after training on 15 characters" in printed
    assert re.findall(r"(?m)^(.*?) +100.00%", printed) == ["cosine", "SiDRa", "end to end"]
    assert (tmp_path / "omniglot.png").read_bytes().startswith(b"\x89PNG")

    pictures, alphabets = example.with_turns(*example.read_background(tmp_path))
    rankings = example.episodes(pictures, alphabets, 2, np.random.default_rng(0))
    queries, items = rankings.context_index.reshape(40, 20), rankings.item_index.reshape(40, 20)
    assert (queries != items).all()
    assert ((queries // 3 == items // 3) == (np.arange(20) == 0)).all()
