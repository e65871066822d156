"""A store in a zip archive, and the file format behind it."""
