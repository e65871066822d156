"""Arrays and groups: the handles, and how nodes are read, created and removed."""
