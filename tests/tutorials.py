"""Runs the manual's tutorials. As a script, it draws their pictures again."""

import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

ROOT = Path(__file__).parents[1]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
PICTURES = ROOT / "docs/images/tutorials"


def copy_examples(folder):
    for source in "examples/survey", "examples/arena", "examples/films", "src/dyad/data/ga_tsp":
        shutil.copytree(ROOT / source, folder, dirs_exist_ok=True)
    shutil.copytree(ROOT / "examples/puzzles", folder / "puzzles")


def run(page):
    """Run a page's code in one namespace; pair each block's output with the one shown."""
    steps = r"```python\n(.*?)```(?:\n\n```text\n(.*?)```)?"
    namespace, outputs = {}, []
    try:
        for code, shown in re.findall(steps, page.read_text(encoding="utf-8"), re.DOTALL):
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(code, namespace)
            outputs.append((printed.getvalue(), shown))
    finally:
        plt.close("all")
    return outputs


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        copy_examples(Path(scratch))
        with plt.rc_context({"savefig.dpi": 120}):
            for page in TUTORIALS:
                run(page)
        for picture in Path().glob("*.png"):
            with Image.open(picture) as image:
                image.convert("RGB").quantize(256).save(PICTURES / picture.name, optimize=True)
