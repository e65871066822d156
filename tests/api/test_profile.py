"""`zarr.profile` counts what reads cost, on every path, and says what would help."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import zarr

MAPS = np.random.default_rng(0).random((40, 100, 120), "f4")
MAP_BYTES = MAPS[0].nbytes


def counts_of(profile):
    return profile.requests, profile.chunks_decoded, profile.bytes_decoded, profile.bytes_returned


@pytest.mark.both_executors
def test_all_threads_count_and_only_while_it_is_open(tmp_path):
    array = zarr.create_array(tmp_path, data=MAPS, chunks=(1, 100, 120))
    array[0], array[0]
    with zarr.profile() as outer, ThreadPoolExecutor(4) as threads:
        with zarr.profile() as inner:
            list(threads.map(lambda day: array[day, 5, 5], range(40)))
        array[0] = array[1]
    array[0]
    assert (inner.chunks_decoded, inner.bytes_decoded, inner.bytes_returned) == (40, MAPS.nbytes, 160)
    assert 0.9 < inner.bytes_fetched / array.nbytes_stored() < 1.1 and inner.requests >= 40
    assert inner.seconds_waiting > 0 and inner.seconds_decoding > 0
    assert outer.chunks_decoded == 41 and [*outer.arrays] == [str(array.store_path)]
    # The calls make up one series, as under dask.
    assert "to return 160 B" in str(inner) and "Chunks of (40, " in str(inner)


def test_requests_to_a_web_server_are_those_that_it_sees(http):
    zarr.create_array(http.root, data=MAPS, chunks=(1, 100, 120), shards=(20, 100, 120))
    array = zarr.open_array(http.url, mode="r")
    http.requests.clear()
    with zarr.profile() as profile:
        array.read_many([3, 39])
    assert counts_of(profile) == (len(http.requests), 2, 2 * MAP_BYTES, 2 * MAP_BYTES)
    assert "Chunks of" not in str(profile)


def test_absent_cached_and_skipped_bytes_are_not_counted_as_decoded():
    array = zarr.create_array({}, shape=(2, 1000, 1000), chunks=(1, 1000, 1000), dtype="f4", compressors=None)
    array[0] = 1
    with zarr.profile() as raw:
        array[:, 7]
    assert counts_of(raw)[1:] == (1, 4000, 8000)
    zarr.clear_cache()
    with zarr.config.set({"cache.max_bytes": "16MiB"}), zarr.profile() as cached:
        [array[:, row] for row in range(5)]
    assert counts_of(cached)[1:] == (1, 4 * 10**6, 40_000)


def test_the_advice_is_true(tmp_path):
    array = zarr.create_array(tmp_path / "a", data=MAPS, chunks=(40, 100, 120))
    with zarr.profile() as again:
        [array[day] for day in range(40)]
    assert "Each chunk was decoded 40 times" in str(again)
    with zarr.profile() as once:
        array[3]
    assert "Chunks of (1, 100, 120) in place of (40, 100, 120) would decode 46.9 KiB in 1 chunk" in str(once)
    better = zarr.rechunk(array, tmp_path / "b", chunks=(1, 100, 120))
    with zarr.profile() as after:
        better[3]
    assert after.bytes_decoded == MAP_BYTES and "Chunks of" not in str(after)
    assert str(zarr.profile()) == "No array was read."
