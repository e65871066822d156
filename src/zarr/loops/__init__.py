"""Loops of small reads and writes, done at the speed of large ones."""
