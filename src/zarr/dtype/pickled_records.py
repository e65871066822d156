"""Records with a field of Python objects, which only format 2 has, and only under the pickle codec."""

from __future__ import annotations

import base64
import pickle
from dataclasses import dataclass
from typing import Any

import numpy as np

from zarr.dtype.common import to_base64
from zarr.dtype.objects import Format2ObjectType
from zarr.typedefs import JSON, ZarrFormat


@dataclass(frozen=True, kw_only=True)
class PickledRecords(Format2ObjectType):
    """It is not registered: its fill value is a pickle too, so it is made only once pickle is allowed.

    Attributes:
        records: The NumPy dtype.
    """

    _zarr_v3_name = "pickled-records"
    object_codec_id = "pickle"

    records: np.dtype[Any]

    def _make_native(self) -> np.dtype[Any]:
        return self.records

    def _to_json_v2(self) -> Any:
        return {"name": self.records.descr, "object_codec_id": self.object_codec_id}

    def default_scalar(self) -> Any:
        return np.zeros(1, self.records)[0]

    def cast_scalar(self, data: object) -> Any:
        record = np.zeros(1, self.records)
        record[0] = data
        return record[0]

    def from_json_scalar(self, data: JSON, *, zarr_format: ZarrFormat) -> Any:
        return self.cast_scalar(pickle.loads(base64.b64decode(data)) if isinstance(data, str) else data)

    def to_json_scalar(self, data: object, *, zarr_format: ZarrFormat) -> Any:
        return to_base64(pickle.dumps(self.cast_scalar(data).item(), protocol=4))


def records_dtype(fields: Any) -> np.dtype[Any]:
    """The NumPy dtype for format 2's list of fields."""
    return np.dtype(
        [
            (name, kind if isinstance(kind, str) else records_dtype(kind), *map(tuple, shape))
            for name, kind, *shape in fields
        ]
    )
