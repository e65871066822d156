"""`copy`, `copy_all`, `copy_store` and `rechunk`, and updating an earlier copy."""
