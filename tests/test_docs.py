"""The manual's examples run, in a folder with the example files, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from dyad.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NUMBER = r"-?\d+\.\d+(?:e-?\d+)?"


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(language):
    return [
        pytest.param(block, id=f"{page.name}-{number}")
        for page in PAGES
        for number, block in enumerate(
            re.findall(f"```{language}\n(.*?)```", read(page), re.DOTALL)
        )
    ]


@pytest.fixture
def among_the_files(tmp_path, monkeypatch):
    for folder in "examples/survey", "src/dyad/data/ga_tsp":
        shutil.copytree(ROOT / folder, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("among_the_files")
@pytest.mark.parametrize("example", blocks("python"))
def test_examples_run(example):
    exec(example, {})


@pytest.mark.usefixtures("among_the_files")
@pytest.mark.parametrize("transcript", blocks("console"))
def test_commands_print_what_is_shown(transcript, request, capsys):
    if "aslib/" in transcript:
        shutil.copytree(request.getfixturevalue("shared").folder / "aslib", "aslib")
    for step in transcript.replace("\\\n", "").split("$ dyad ")[1:]:
        command, _, shown = step.partition("\n")
        assert main(shlex.split(command)) == 0
        if (printed := capsys.readouterr().out) and shown:
            assert re.sub(NUMBER, "", printed).split() == re.sub(NUMBER, "", shown).split()
            # A network's and a forest's figures vary a little with the platform and versions.
            ours, theirs = (list(map(float, re.findall(NUMBER, own))) for own in (printed, shown))
            loose = "evaluate" in command
            assert ours == pytest.approx(theirs, rel=0.25 if loose else 1e-2, abs=0.01 * loose)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", read(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in titles]


def test_the_reference_lists_every_public_name():
    names = re.findall(r"(?m)^dyad\.(?:\w+\.)*(\w+)", read(ROOT / "tests/api.txt"))
    assert set(names) <= set(re.findall(r"`(\w+)`", read(ROOT / "docs/api.md")))
