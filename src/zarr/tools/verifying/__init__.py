"""`verify`: checking stored chunks and metadata, and comparing a copy with its source."""
