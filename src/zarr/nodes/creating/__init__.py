"""Creating arrays and groups: their arguments, the checks, and the writing of their metadata."""
