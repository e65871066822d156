"""Lazy views: arrays that are cropped, transposed, joined, cast or shrunk when they are read."""
