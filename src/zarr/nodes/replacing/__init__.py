"""Replacing, removing and moving nodes, so that an interruption leaves no half of one."""
