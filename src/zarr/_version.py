# The public part is the level of zarr-python's API that this library offers.
__version__ = "3.5.0+independent.1"
