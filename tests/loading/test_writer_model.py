"""A writer against NumPy, through appends, assignments, other writers, flushes, failures and kills."""

import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule
from support.effort import scaled
from support.faults import HookedStore, leftovers

import zarr
from zarr.storage import LocalStore

FRAME = (5, 7)
LAYOUTS = [
    {"chunks": (3, 2, 4)},
    {"chunks": (2, 2, 2), "shards": (6, 4, 4)},
    {"chunks": (3, 5, 3), "shards": (3, 5, 6), "compressors": None},
]


class BreakingStore(HookedStore):
    """Once `writes_left` is spent, no change reaches the folder: as on a full disk, or after a kill."""

    writes_left = None

    async def before(self, operation, key):
        if operation in ("set", "delete") and self.writes_left is not None:
            self.writes_left -= 1
            if self.writes_left < 0:
                raise OSError(28, "No space left on device")


def along(length):
    ends = st.integers(0, length)
    slices = st.builds(slice, ends, ends, st.sampled_from([1, 1, 1, 2, -1]))
    return st.just(slice(None)) | st.integers(0, length - 1) | slices


class WriterMachine(RuleBasedStateMachine):
    @initialize(
        layout=st.sampled_from(LAYOUTS),
        rows=st.sampled_from([0, 4, 7]),
        max_mem=st.sampled_from([100, 500, 800, 1500, 1 << 20]),
        wrapped=st.booleans(),
    )
    def create(self, layout, rows, max_mem, wrapped):
        self.folder, self.max_mem, self.wrapped, self.last = Path(tempfile.mkdtemp()), max_mem, wrapped, 0
        zarr.create_array(self.folder, shape=(rows, *FRAME), dtype="i4", fill_value=-1, **layout)
        self.expected = np.full((rows, *FRAME), -1, "i4")
        self.open()

    def open(self):
        self.store = BreakingStore(LocalStore(self.folder)) if self.wrapped else LocalStore(self.folder)
        self.writer = zarr.open_array(self.store, mode="r+").writer(max_mem=self.max_mem)
        self.note_flush()

    def note_flush(self):
        # Each element's value at the last flush is in `flushed`, and the later ones are in `since`.
        self.flushed, self.since = self.expected.copy(), []
        np.testing.assert_array_equal(self.stored(), self.expected)

    def stored(self):
        return zarr.open_array(self.folder, mode="r")[...]

    def new_values(self, shape):
        start, self.last = self.last + 1, self.last + int(np.prod(shape))
        return np.arange(start, self.last + 1, dtype="i4").reshape(shape)

    @rule(count=st.sampled_from([1, 1, 2, 3, 8]), blank=st.sampled_from([False, False, False, True]))
    def append(self, count, blank):
        rows = np.full((count, *FRAME), -1, "i4") if blank else self.new_values((count, *FRAME))
        self.expected = np.concatenate([self.expected, rows])
        self.since.append(self.expected.copy())
        self.writer.append(rows[0] if count == 1 else rows)
        rows[...] = -7

    @precondition(lambda self: len(self.expected))
    @rule(data=st.data(), points=st.sampled_from([False, False, False, True]))
    def assign(self, data, points):
        key = tuple(data.draw(along(length)) for length in self.expected.shape)
        if points:
            key = (slice(None), [4, 0, 2], [1, 6, 1])
        self.expected[key] = values = self.new_values(self.expected[key].shape)
        self.since.append(self.expected.copy())
        self.writer[key] = values
        values[...] = -7

    @rule()
    def flush(self):
        self.writer.flush()
        self.note_flush()

    @rule(count=st.integers(1, 4))
    def another_appends_while_rows_wait(self, count):
        self.flush()
        mine, theirs = self.new_values((2, *FRAME)), self.new_values((count, *FRAME))
        self.writer.append(mine)
        end = zarr.open_array(self.folder).append(theirs)[0]
        self.writer.close()
        both = np.insert(mine, end - count - len(self.expected), theirs, axis=0)
        self.expected = np.concatenate([self.expected, both])
        self.open()

    @rule()
    def a_viewer_sees_only_rows_that_were_given(self):
        self.check_is_old_or_new(self.stored())

    def check_is_old_or_new(self, found):
        assert len(self.flushed) <= len(found) <= len(self.expected)
        known = np.zeros(found.shape, bool)
        for version in (self.flushed, *self.since):
            rows = min(len(version), len(found))
            known[:rows] |= version[:rows] == found[:rows]
        assert known.all()

    @precondition(lambda self: self.wrapped)
    @rule(writes=st.integers(0, 8))
    def fail_or_die(self, writes):
        """The failed writer cannot even tidy up, so the folder is as a kill at that moment leaves it."""
        self.store.writes_left, safe = writes, 0
        try:
            self.writer.close()
        except OSError as error:
            said = re.search(r"rows up to (\d+) are safe", " ".join(error.__notes__))
            safe = int(said[1]) if said else 0
        else:
            np.testing.assert_array_equal(self.stored(), self.expected)
        self.check_is_old_or_new(found := self.stored())
        assert len(found) >= safe
        self.expected = found
        self.open()

    def teardown(self):
        if hasattr(self, "writer"):
            self.writer.close()
            self.note_flush()
            assert not leftovers(self.folder)
            shutil.rmtree(self.folder)


TestWriter = WriterMachine.TestCase
TestWriter.settings = settings(
    max_examples=scaled(10),
    stateful_step_count=12,
    deadline=None,
    derandomize=True,
    suppress_health_check=list(HealthCheck),
)
