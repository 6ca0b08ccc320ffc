"""What `predict` takes and gives."""

import io
import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, runtime_checkable

import numpy as np
from numpy.typing import ArrayLike, NDArray

from runner._errors import BadInputError, Error, UsageError

if TYPE_CHECKING:
    from runner._core import _Input, _Reply

EXIF_ORIENTATION = 0x0112


@runtime_checkable
class PillowImage(Protocol):
    """As much of `PIL.Image.Image` as is used, so that Pillow needn't be installed."""

    @property
    def mode(self) -> str: ...
    def getexif(self) -> Any: ...
    def convert(self, mode: str, /) -> Any: ...
    def save(self, file: Any, format: str, /) -> None: ...


Item: TypeAlias = str | os.PathLike[str] | bytes | PillowImage | NDArray[Any] | Mapping[str, ArrayLike]


class Prediction(dict[str, Any]):
    """The record that `runner --json` prints for an item, with the arrays behind it as attributes."""

    error: Error | None = None
    arrays: dict[str, NDArray[Any]]
    """The model's outputs, by name. Large ones that an answer stands for are here only with `keep_outputs`."""
    mask: NDArray[np.int32] | None = None
    """The class of each pixel of the upright picture, or -1."""
    matte: NDArray[np.float32] | None = None
    depth: NDArray[np.float32] | None = None
    picture: NDArray[np.uint8] | None = None
    """With `draw`: what `-o result.png` writes, as height x width x channels."""

    def __init__(self, path: str | None, reply: "_Reply | Error") -> None:
        super().__init__(version=1, input=path)
        if isinstance(reply, Error):
            self.update(status="error", error=str(reply))
            self.error, self.arrays = reply, {}
        else:
            record, self.arrays, maps = reply
            self.update(status="ok", **json.loads(record))
            vars(self).update(maps)


def as_held(name: str, values: ArrayLike) -> NDArray[Any]:
    """The runner holds every number in 32 bits."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise BadInputError(f"input '{name}' is not an array: {error}") from error
    if array.dtype.kind not in "fiub":
        raise BadInputError(f"input '{name}' holds {array.dtype}, and not real numbers")
    kind = np.float32 if array.dtype.kind == "f" else np.int32
    if array.dtype == kind and array.flags.c_contiguous and array.flags.aligned:
        return array
    with np.errstate(over="ignore"):
        held = array.astype(kind, order="C")
    if (np.isinf(held) != np.isinf(array) if kind is np.float32 else held != array).any():
        raise BadInputError(f"input '{name}' has a value that doesn't fit 32 bits")
    return held


def is_one_item(given: object) -> bool:
    return isinstance(given, str | os.PathLike | bytes | np.ndarray | Mapping | PillowImage)


def path_of(item: object) -> str | None:
    return os.fsdecode(item) if isinstance(item, str | os.PathLike) else None


def to_input(item: object) -> "_Input":
    if (path := path_of(item)) is not None:
        if not path or "\0" in path:
            raise BadInputError(f"{path!r} is not a path")
        return "path", os.fsencode(path)
    if isinstance(item, bytes):
        return "content", item
    if isinstance(item, np.ndarray):
        if item.dtype == np.uint8 and (item.ndim == 2 or (item.ndim == 3 and 1 <= item.shape[2] <= 4)):
            return _of_pixels(item, 1)
        return "arrays", [("", as_held("array", item))]
    if isinstance(item, Mapping):
        return "arrays", [(name, as_held(name, values)) for name, values in item.items()]
    if isinstance(item, PillowImage):
        return _of_pillow(item)
    raise UsageError(f"predict takes a path, a file's bytes, a Pillow image or arrays, and not {type(item).__name__}")


def _of_pixels(pixels: NDArray[np.uint8], orientation: int) -> "_Input":
    return "pixels", np.ascontiguousarray(np.atleast_3d(pixels)), orientation


def _of_pillow(image: PillowImage) -> "_Input":
    try:
        if image.mode.startswith("I;16"):  # Pillow would clip these, where the runner's decoder scales them.
            image.save(file := io.BytesIO(), "PNG")
            return "content", file.getvalue()
        if image.mode in ("I", "F"):
            raise BadInputError(f"a picture in mode {image.mode} has no known range; convert it to 8 or 16 bits")
        if image.mode in ("L", "LA", "RGB", "RGBA"):
            pixels = np.asarray(image)
        else:
            pixels = np.asarray(image.convert("RGBA" if getattr(image, "has_transparency_data", False) else "RGB"))
    except OSError as error:
        raise BadInputError(str(error)) from error
    orientation = image.getexif().get(EXIF_ORIENTATION)
    return _of_pixels(pixels, int(orientation) if orientation in range(1, 9) else 1)
