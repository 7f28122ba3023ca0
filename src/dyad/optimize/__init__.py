"""The linear models' objective, preconditioner and solvers. Nothing here is public."""

__all__: list[str] = []
