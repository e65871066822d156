"""Copying, rechunking, converting and verifying. All of it runs as the tasks of `tasks.runner`."""
