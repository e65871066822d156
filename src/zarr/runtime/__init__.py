"""How work runs: the thread pool, the driver of coroutines, cancellation and in-process locks."""
