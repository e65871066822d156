"""The registered extension codecs that work on numbers."""
