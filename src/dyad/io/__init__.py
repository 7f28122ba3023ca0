"""Readers and the model file; import `read`, `convert` and `load` from `dyad`."""

__all__: list[str] = []
