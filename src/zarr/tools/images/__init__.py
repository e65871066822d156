"""`pyramid`, and the OME-Zarr images that it reads and writes."""
