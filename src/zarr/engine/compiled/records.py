"""The records that Python and the compiled loop share. Every number is an int64, and so is every address."""

from __future__ import annotations

from typing import Any

import numpy as np

MAX_AXES = 8
MAX_PATH = 4096
# How many shards a thread keeps open, how many index entries it keeps of each, and how many checked indexes.
OPEN_SHARDS, KEPT_ENTRIES, CHECKED_INDEXES = 8, 64, 4096
# How many chunks a thread has asked the disk for before it waits for the first of them.
PREFETCHED = 64
# How many chunks of a shard are encoded at most before they are written.
SEGMENT_CHUNKS = 256
# How many calls at once can have helpers.
SHARED_JOBS = 8
# How many replaced files can wait for a helper to close them.
UNCLOSED_FILES = 8

# Compressors.
NONE, ZSTD, BLOSC, GZIP, ZLIB = range(5)
# Tasks. The first three work on the files in the array's folder, and the next two on chunks in memory.
READ_FILES, CREATE_FILES, REPLACE_FILES, DECODE, ENCODE, LIST_CHUNKS = range(6)
TASK_BITS = 7
# Added to a task: fail unless the array's metadata has the version that is noted in its record.
IF_CURRENT = 8
# Added to REPLACE_FILES: how to wait for the disk. See `zarr.storage.local.syncing`.
SYNCS_RANGE, SYNCS_DATA, KEEPS_OLD = 16, 32, 64
WAITS = SYNCS_RANGE | SYNCS_DATA
# Added to a task that has returned NEEDS_HELPERS: go on with the helpers that there are.
HAS_HELPERS = 128
# What a call returns: one of the two negative values, or a combination of the three bits.
FAILED, NEEDS_HELPERS = -1, -2
FOUND, ABSENT, LEFT = 1, 2, 4
# The size of a chunk that is not stored.
NO_CHUNK = -1


def _record(numbers: str = "", for_each_axis: str = "", **others: Any) -> np.dtype[Any]:
    fields: list[Any] = [(name, "i8") for name in numbers.split()]
    fields += [(name, "i8", (MAX_AXES,)) for name in for_each_axis.split()]
    fields += [(name, *kind) if isinstance(kind, tuple) else (name, kind) for name, kind in others.items()]
    return np.dtype(fields, align=True)


MEMORY = _record("address size")

ARRAY = _record(
    # A chunk. `swap_unit` is the size of the numbers whose bytes are to be reversed, or 0.
    "ndim item_size nbytes max_encoded swap_unit decode_ns encode_ns keeps_empty"
    # Its codecs: a compressor with its options, and then perhaps crc32c.
    " compressor level zstd_checksum shuffle type_size block_size blosc_name has_crc"
    # Its file. `shard_chunks` is 0 without shards, and `document` is the path of the array's metadata.
    " shard_chunks index_size index_at_start index_has_crc separator document refuses_absent device"
    # The inode, size, mtime and ctime of that metadata, and whether the file system lacks RWF_NOWAIT.
    " inode size modified changed cannot_probe"
    # How many threads may wait for the server of a network mount at once. 0 for a local disk.
    " most_waiting",
    # `order` has the axes as they are stored, and `grid` the number of chunks along each.
    "chunk stride order grid per_shard",
    fill=MEMORY,
    prefix=MEMORY,
)

# What is wanted along each axis, and where that is in `memory`, whose first element is at `origin`.
# `lists` is 0, or the address of a LIST for each axis.
SELECTION = _record("origin lists", "start count step stride", memory=MEMORY)

# Points, sorted into `count` groups by chunk. `chunks` has each group's place along this axis. The axis
# `leader`, which is -1 for a slice, has the rest: where each group starts, and each point's two offsets.
LIST = _record("leader count", chunks=MEMORY, bounds=MEMORY, in_chunk=MEMORY, in_memory=MEMORY)

# What some tasks need besides. For several selections, `members` has a selection and a cell in each row, and
# `bounds` says where the rows of each chunk start. `stored` has an address and a size for each cell. ENCODE
# fills `output` and puts a size in `results` for each cell, and the tasks that write files keep a 1
# there for each file that is left.
TABLES = _record("selections", members=MEMORY, bounds=MEMORY, stored=MEMORY, output=MEMORY, results=MEMORY)

# A cell: the part of one chunk that is wanted, as `rank` nested loops around a copy of `run` bytes. A loop
# steps through the chunk and through memory, or follows two lists of offsets.
BOX = _record(
    "rank run in_chunk in_memory low high wanted is_listed",
    "index place length chunk_step memory_step lowest highest counter",
    chunk_list=(MEMORY, (MAX_AXES,)),
    memory_list=(MEMORY, (MAX_AXES,)),
)

# A shard that is being read. `number` counts from 1, and `file` is -1 if it is absent. `name` stands for its
# version and the form of its index, and is 0 once that index has been checked.
OPEN_SHARD = _record("number file size name first_entry", entries=("i8", (2 * KEPT_ENTRIES,)))
# A shard that is being created. `file` is -1 until it has a chunk.
NEW_SHARD = _record("file size", index=MEMORY)

JOB = _record(
    # `units` are cells, chunks or segments of shards, and `most_taken` says how many a thread takes at once.
    "array selections task flags units most_taken threads began segments segment_chunks takes_turns"
    # Whether it reads from a network mount, and the step by which its units are then shuffled.
    " is_networked unit_step",
    tables=TABLES,
    # The version of each shard that was read, so that no call mixes two.
    versions=MEMORY,
    # Whether a helper is to fault in the result, while the caller decodes.
    populates=np.int64,
    stopped=np.int64,
    found=np.int64,
    absent=np.int64,
    left=np.int64,
    # Threads keep changing these, so each has a cache line of its own.
    next_unit=("i8", (16,)),
    turn=("i8", (16,)),
    shard=NEW_SHARD,
)

# Linux's `struct statx`.
STATUS = np.dtype(
    {
        "names": [
            "links",
            "mode",
            "inode",
            "size",
            "changed",
            "changed_ns",
            "modified",
            "modified_ns",
            "device",
        ],
        "formats": ["u4", "u2", "i8", "i8", "i8", "u4", "i8", "u4", "i8"],
        "offsets": [16, 28, 32, 40, 96, 104, 112, 120, 136],
        "itemsize": 256,
    }
)

# One thread's own. `checkpoint` is a Python function, and `thread_state` is 0 for a helper.
WORKSPACE = _record(
    "pool checkpoint thread_state locked_file next_poll zstd_decoder zstd_encoder inflater deflater"
    " deflater_level path_size reachable_folder new_folder links_by_name first_prefetched prefetched_count"
    " output_size",
    job=JOB,
    box=BOX,
    encoded=MEMORY,
    decoded=MEMORY,
    versions=MEMORY,
    shard=NEW_SHARD,
    status=STATUS,
    # For C functions that take a pointer to a few numbers.
    arguments=("i8", (8,)),
    path=("u1", (MAX_PATH,)),
    other_path=("u1", (MAX_PATH,)),
    open_shards=(OPEN_SHARD, (OPEN_SHARDS,)),
    prefetched=("i8", (PREFETCHED,)),
    segment=("i8", (2 * SEGMENT_CHUNKS,)),
    checked=("i8", (CHECKED_INDEXES,)),
)

# `job` is an address, 0 if the slot is free, or -1 while its owner waits for the `users` to leave.
# `wanted` says how many more helpers may join.
SLOT = _record("job wanted users", padding=("i8", (5,)))
# `busy` counts the threads that compute in the loop, and helpers keep that within `threads`.
# `replacing` counts the jobs that replace files. `unclosed` has descriptors plus 1, or 0, or -1 for one
# that is being closed.
POOL = _record(
    "helpers wanted_helpers sleeping threads replacing",
    unclosed=("i8", (UNCLOSED_FILES,)),
    busy=("i8", (16,)),
    mutex=("i8", (16,)),
    condition=("i8", (16,)),
    slots=(SLOT, (SHARED_JOBS,)),
)
