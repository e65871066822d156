import cubed
import cubed.array_api as xp
import numpy as np

import zarr


def test_cubed_indexes_sums_and_rechunks(tmp_path):
    values = np.arange(1200).reshape(40, 30)
    zarr.create_array(tmp_path / "a", data=values, chunks=(10, 10))
    array = cubed.from_zarr(tmp_path / "a", spec=cubed.Spec(str(tmp_path / "work"), allowed_mem="100MB"))
    for key in (np.s_[3:35:2, 4], np.s_[3:35, [1, 17, 29]]):
        np.testing.assert_array_equal(array[key].compute(), values[key])
    np.testing.assert_array_equal(xp.sum(array, axis=0).compute(), values.sum(0))
    cubed.to_zarr(array.rechunk((40, 3)), tmp_path / "b")
    rechunked = zarr.open_array(tmp_path / "b", mode="r")
    assert rechunked.chunks == (40, 3)
    np.testing.assert_array_equal(rechunked[:], values)
