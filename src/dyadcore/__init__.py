"""The compiled kernels behind `dyad`: arrays in, arrays out.

Nothing here is public, and nothing here checks an index: `dyad.Rankings` has done that.
"""

__all__: list[str] = []
