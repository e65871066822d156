"""From a selection and a chunk grid to a plan. Pure: no I/O."""
