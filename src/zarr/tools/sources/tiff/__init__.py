"""TIFF files as the source of a copy. tifffile parses them and decodes their strips and tiles."""
