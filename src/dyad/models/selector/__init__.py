"""Selection by cost."""
