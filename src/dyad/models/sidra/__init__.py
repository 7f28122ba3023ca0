"""Similarity learning by dyad ranking."""
