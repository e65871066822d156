"""The compression libraries that the codecs call."""
