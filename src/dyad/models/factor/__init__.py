"""The low-rank model."""
