"""What a plug-in implements: stores, codecs and buffers."""
