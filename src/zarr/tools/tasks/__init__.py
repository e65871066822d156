"""How long work is cut into tasks, run here or on an executor, and resumed."""
