"""What the tools read from: Zarr nodes, views, HDF5, TIFF and other arrays, behind one interface."""
