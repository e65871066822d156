import logging

import numpy as np

import zarr


def test_debug_info_has_the_versions(capsys):
    zarr.print_debug_info()
    lines = capsys.readouterr().out.splitlines()
    assert f"zarr: {zarr.__version__}" in lines and f"numpy: {np.__version__}" in lines


def test_log_level_and_format(capsys, monkeypatch):
    logger = logging.getLogger("zarr")
    monkeypatch.setattr(logger, "handlers", [])
    level = logger.level
    try:
        zarr.set_log_level("INFO")
        zarr.set_format("<%(message)s>")
        logger.info("shown")
        logger.debug("hidden")
    finally:
        logger.setLevel(level)
    assert capsys.readouterr().err == "<shown>\n"
