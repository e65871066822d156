# The public part is the level of zarr-python's API that this library offers.
__version__ = "3.4.2+independent.1"
