import subprocess
import sys
import sysconfig

import pytest

PROGRAM = """
import sys, numpy as np, zarr
values = np.arange(4000)
for compressor in ("zstd", "gzip", "blosc"):
    array = zarr.create_array({}, data=values, chunks=(10,), shards=(1000,), compressors=compressor)
    assert (array[:] == values).all()
assert (zarr.create_array({}, data=values, zarr_format=2)[:] == values).all()
assert not sys._is_gil_enabled()
"""


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_the_gil_stays_off():
    subprocess.run([sys.executable, "-c", PROGRAM], check=True)
