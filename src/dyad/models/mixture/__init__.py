"""Models in which tastes differ between people."""
