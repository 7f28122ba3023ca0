"""The manual's examples run, in a folder with the example files, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import pytest
import tutorials

from dyad.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
NUMBER = r"-?\d+\.\d+(?:e-?\d+)?"


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(language):
    return [
        pytest.param(
            block, id=f"{page.name}-{number}", marks=[pytest.mark.data] * ("aslib/" in block)
        )
        for page in PAGES
        for number, block in enumerate(
            re.findall(f"```{language}\n(.*?)```", read(page), re.DOTALL)
        )
    ]


@pytest.fixture
def among_the_files(tmp_path, monkeypatch):
    tutorials.copy_examples(tmp_path)
    monkeypatch.chdir(tmp_path)


@pytest.mark.usefixtures("among_the_files")
@pytest.mark.parametrize("example", blocks("python"))
def test_examples_run(example):
    exec(example, {})


@pytest.mark.usefixtures("among_the_files")
@pytest.mark.parametrize("page", tutorials.TUTORIALS, ids=lambda page: page.name)
def test_tutorials_print_and_draw_what_is_shown(page):
    for printed, shown in tutorials.run(page):
        assert re.sub(NUMBER, "", printed).split() == re.sub(NUMBER, "", shown).split()
        # They round to two places, so the last digit may turn.
        assert numbers(printed) == pytest.approx(numbers(shown), abs=0.011)
    pictures = re.findall(r"images/tutorials/(.*?)\)", read(page))
    assert pictures == [picture.name for picture in Path().glob("*.png")] != []


@pytest.mark.usefixtures("among_the_files")
@pytest.mark.parametrize("transcript", blocks("console"))
def test_commands_print_what_is_shown(transcript, request, capsys):
    if "aslib/" in transcript:
        shutil.copytree(request.getfixturevalue("shared").folder / "aslib", "aslib")
    for step in transcript.replace("\\\n", "").split("$ dyad ")[1:]:
        command, _, shown = step.partition("\n")
        arguments = shlex.split(command)
        assert main(arguments) == 0
        printed = capsys.readouterr().out
        if not shown:  # the manual leaves out the output only of a command that writes a file
            assert Path(arguments[arguments.index("-o") + 1]).stat().st_size
            continue
        printed, shown = without_seconds(printed), without_seconds(shown)
        assert re.sub(NUMBER, "", printed).split() == re.sub(NUMBER, "", shown).split()
        for ours, theirs in zip(printed.splitlines(), shown.splitlines(), strict=True):
            assert numbers(ours) == with_tolerance(theirs), ours


def without_seconds(text):
    """Drop a table's last column if it holds times."""
    return re.sub(r"(?m) seconds\n(.+\n)+", lambda rows: re.sub(r"(?m) +\S+$", "", rows[0]), text)


def numbers(line):
    return [float(number) for number in re.findall(NUMBER, line)]


def with_tolerance(line):
    """A network's and a forest's scores vary with the platform about as they do with the seed."""
    if not line.startswith(("PLNet ", "ForestPL ")):
        return pytest.approx(numbers(line), rel=0.01, abs=0)
    tau, tau_sd, regret, log_loss = numbers(line)
    return [
        pytest.approx(tau, abs=0.01),
        pytest.approx(tau_sd, abs=0.01),
        pytest.approx(regret, rel=0.15),
        pytest.approx(log_loss, rel=0.02),
    ]


@pytest.mark.parametrize("page", PAGES + tutorials.TUTORIALS, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            titles = re.findall(r"(?m)^#+ (.*)", read(target).lower())
            assert anchor in [re.sub(r"[^\w -]", "", title).replace(" ", "-") for title in titles]


def test_the_reference_lists_every_public_name():
    names = re.findall(r"(?m)^dyad\.(?:\w+\.)*(\w+)", read(ROOT / "tests/api.txt"))
    assert set(names) <= set(re.findall(r"`(\w+)`", read(ROOT / "docs/api.md")))
