"""The `zarr` command."""
