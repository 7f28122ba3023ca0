"""Helpers that know nothing of rankings."""
