"""A progress bar that appears, and imports tqdm, only once a job has run for a while."""

import sys
import time
from typing import Any, Self

_DELAY = 2.0


class Progress:
    """Count steps on stderr.

    With ``verbose="auto"`` the bar appears after two seconds, in a terminal or a notebook.
    """

    def __init__(self, title: str, verbose: Any, *, unit: str, total: int | None = None) -> None:
        self._options = {"desc": title, "unit": f" {unit}", "total": total}
        self._bar: Any = None
        self._count = 0
        self._leave = verbose != "auto"
        if verbose == "auto":
            watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
            delay = _DELAY if watched else float("inf")
        else:
            delay = 0.0 if verbose else float("inf")
        self._due = time.monotonic() + delay

    def step(self, count: int = 1, **figures: float) -> None:
        """Count steps, and show the latest figures beside the bar."""
        if self._bar is None and time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(initial=self._count, leave=self._leave, **self._options)
        self._count += count
        if self._bar is not None:
            self._bar.set_postfix({k: f"{v:.6g}" for k, v in figures.items()}, refresh=False)
            self._bar.update(count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()
