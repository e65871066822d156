"""`serve`: a store over HTTP, for viewers in a browser."""
