"""The functions that open, create, save and load: in `asynchronous`, and blocking in `synchronous`."""
