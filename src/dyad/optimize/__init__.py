"""Objectives, the preconditioner and the solvers. Nothing here is public."""

__all__: list[str] = []
