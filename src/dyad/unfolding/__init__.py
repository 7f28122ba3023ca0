"""Maps by stress majorisation; import the names from `dyad`."""

__all__: list[str] = []
