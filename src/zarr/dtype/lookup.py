"""The registry, which finds the data type for a NumPy dtype or for stored JSON."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, TypeAlias

import numpy as np

from zarr.abc.dtype import ZDType, is_format_2
from zarr.dtype.spellings import format_3_name
from zarr.errors import DataTypeValidationError, MetadataValidationError
from zarr.registry import entry_points_of
from zarr.typedefs import DTypeJSON, ZarrFormat

AnyType: TypeAlias = ZDType[Any, Any]

_MAX_REMEMBERED = 1024
_PLUG_IN = "Install the package that supplies it, or add a ZDType to zarr.dtype.data_type_registry."

# What is known about names that no class here stands for, by the start of the name.
_ADVICE = {
    "complex_float": "Neither NumPy nor ml_dtypes has a dtype that holds it. " + _PLUG_IN,
    "struct": "It needs zarr.dtype.Struct, which has been unregistered.",
    "|O": "An object array needs a filter that stores its objects, such as vlen-utf8 or json2.",
}


class BadConfigurationError(DataTypeValidationError, MetadataValidationError):
    """JSON has a data type's name, with options that the type does not take."""


class DataTypeRegistry:
    """Data type classes by name. The entry points are loaded once the registered classes have no answer.

    Attributes:
        contents: The registered classes.
    """

    def __init__(self) -> None:
        self.contents: dict[str, type[AnyType]] = {}
        self._answers: dict[Hashable, list[AnyType]] = {}
        self._entry_points_loaded = False

    def register(self, key: str, cls: type[AnyType]) -> None:
        """Add `cls` under `key`, in place of any class there. Raises TypeError unless it is a ZDType."""
        if not (isinstance(cls, type) and issubclass(cls, ZDType)):
            raise TypeError(f"A data type must be a subclass of zarr.dtype.ZDType, got {cls!r}.")
        self.contents[key] = cls

    def unregister(self, key: str) -> None:
        """Remove the class under `key`. Raises KeyError if there is none."""
        self.get(key)
        del self.contents[key]

    def get(self, key: str) -> type[AnyType]:
        """The class under `key`. Raises KeyError if there is none."""
        if key not in self.contents:
            self._load_entry_points()
        if key not in self.contents:
            raise KeyError(f"No data type is registered as {key!r}. These are: {sorted(self.contents)}")
        return self.contents[key]

    def match_dtype(self, dtype: np.dtype[Any]) -> AnyType:
        """The type that stands for a NumPy dtype. Raises ValueError if none does, or several do."""
        if dtype.kind == "O":
            raise ValueError(
                "The NumPy dtype 'object' is ambiguous: it does not say what the objects are. Pass dtype=str "
                "or dtype=bytes, or in format 2 dtype='array:i4' for ragged arrays or dtype='json2' for JSON."
            )
        # Dtypes that differ only in their metadata are equal, but a plug-in may tell them apart.
        found = self._match((dtype, repr(dtype.metadata)), lambda cls: cls.from_native_dtype(dtype))
        if len(found) > 1:
            raise ValueError(
                f"Several data types stand for the NumPy dtype {dtype}: {found}. "
                "Pass the one that you mean as dtype=, or unregister the others."
            )
        if not found:
            hint = f"Add {dtype.shape} to the array's shape instead." if dtype.shape else _PLUG_IN
            raise ValueError(f"No Zarr data type stands for the NumPy dtype {dtype}. {hint}")
        return found[0]

    def match_json(self, data: DTypeJSON, *, zarr_format: ZarrFormat) -> AnyType:
        """The type that `data` spells, from the first class that takes it. Raises ValueError if none does."""
        if found := self.types_for_json(data, zarr_format):
            return found[0]
        name = format_3_name(data)
        advice = next((text for start, text in _ADVICE.items() if str(name).startswith(start)), _PLUG_IN)
        raise MetadataValidationError(f"Unknown data type {data if name is None else name!r}. {advice}")

    def types_for_json(self, data: Any, zarr_format: ZarrFormat, *, load: bool = True) -> list[AnyType]:
        question = (is_format_2(zarr_format), repr(data))
        return self._match(question, lambda cls: cls.from_json(data, zarr_format=zarr_format), load=load)

    def _match(
        self, question: Hashable, ask: Callable[[type[AnyType]], AnyType], *, load: bool = True
    ) -> list[AnyType]:
        """What the classes make of a question. Asking them all is slow, so the answer is remembered."""
        classes = tuple(self.contents.values())
        found = self._answers.get((classes, question))
        if found is None:
            found, fault = [], None
            for cls in dict.fromkeys(classes):
                try:
                    found.append(ask(cls))
                except BadConfigurationError as error:
                    fault = error
                except DataTypeValidationError:
                    pass
            if fault is not None and not found:
                raise fault
            # A plug-in for a type that zarr-python lacks, such as int2, is preferred to our own class.
            found = [each for each in found if not getattr(each, "is_fallback", False)] or found
            if len(self._answers) >= _MAX_REMEMBERED:
                self._answers.clear()
            self._answers[classes, question] = found
        if found or not load:
            return found
        self._load_entry_points()
        return self._match(question, ask, load=False)

    def _load_entry_points(self) -> None:
        if self._entry_points_loaded:
            return
        for entry in entry_points_of("data_type"):
            cls = entry.load()
            if cls._zarr_v3_name not in self.contents:
                self.register(cls._zarr_v3_name, cls)
        self._entry_points_loaded = True


data_type_registry = DataTypeRegistry()
