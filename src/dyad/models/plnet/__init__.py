"""The Plackett-Luce network."""
