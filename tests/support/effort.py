"""How hard the generated tests try. Set TEST_EFFORT=50 for a long run."""

import os


def scaled(count):
    return count * int(os.environ.get("TEST_EFFORT", "1"))
