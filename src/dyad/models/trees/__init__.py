"""The models that are made of decision trees."""
