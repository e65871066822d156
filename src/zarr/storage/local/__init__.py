"""A store in a folder on disk, and the files, locks and system calls behind it."""
