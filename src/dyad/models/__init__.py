"""The estimators; import them from `dyad`."""

__all__: list[str] = []
