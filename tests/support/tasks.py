"""Executors that run the tasks of the tools in ways that a test can watch or break."""

from concurrent.futures import Future, ThreadPoolExecutor


class Interrupted(Exception):
    pass


class Counting(ThreadPoolExecutor):
    """Runs each task as it is submitted, and fails those after the first `limit`."""

    def __init__(self, limit=None):
        super().__init__()
        self.limit, self.count = limit, 0

    def submit(self, task):
        future = Future()
        future.set_running_or_notify_cancel()
        if self.count == self.limit:
            future.set_exception(Interrupted())
        else:
            self.count += 1
            future.set_result(task())
        return future
