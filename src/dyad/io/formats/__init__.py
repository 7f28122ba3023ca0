"""A reader for each of the field's formats."""
