"""The files that the package writes; docs/files.md gives the formats."""
