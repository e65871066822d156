"""The writer, which gathers frames and tiles into whole chunks and shards, and stores each once."""
