"""Runs plans: from a region, a store and codecs to values, and back."""
