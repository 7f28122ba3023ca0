"""The files that the package writes. Nothing here is public; docs/files.md gives the formats."""

__all__: list[str] = []
