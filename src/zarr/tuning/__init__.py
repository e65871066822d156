"""Choosing chunks from the usual reads, and codecs from trials on a sample."""
