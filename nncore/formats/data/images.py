"""Images, through Pillow."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from nncore.errors import Error, Unsupported, UsageError
from nncore.formats.data.reader import FileSample, SampleReader, decoder_silenced
from nncore.ir import Array, Port, Type
from nncore.ir.types import is_float
from nncore.limits import MOST_IMAGE_SIDE
from nncore.transform.images import ImageLayout, values_of_bytes
from nncore.transform.pixels import CAMERAS
from nncore.user.options import DataOptions

_FORMATS = "JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP"
"""Not those that Pillow hands to another program."""
_SAME_PROPORTIONS = 0.01


class ImageReader(SampleReader):
    suffixes = ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".pgm", ".ppm", ".tif", ".tiff", ".webp"

    def __init__(self, ports: Sequence[Port], types: Sequence[Type], options: DataOptions) -> None:
        super().__init__(ports, types, options)
        self.port, self.type = self.only_input("an image")
        self.camera = CAMERAS.get(self.port.pixels or "")
        *batch, last = self.type.shape or (1,)
        self.is_flat = len(batch) < 2 and not any(isinstance(size, int) and size > 1 for size in batch)
        if self.camera:
            self.layout = ImageLayout(self.type.shape[1], self.type.shape[2], self.camera.channels, False)
            return
        self.layout = ImageLayout(1, last, 1, False) if self.is_flat else ImageLayout.of(self.port, self.type)
        self.values = values_of_bytes(self.port, self.type, self.layout.channels, options.mean, options.std)
        if is_float(self.type.dtype) and not (options.mean or options.std):
            self.notes["range"] = (
                "images are given as 0 to 1; --mean and --std change that, and --std 1/255 gives bytes"
            )

    def read(self, path: Path) -> Iterator[FileSample]:
        pixels = self._fitted(_decoded(path, self.layout.channels))
        if self.camera:
            array = self.camera.encode(pixels)[None]
        else:
            array = self.values[np.arange(self.layout.channels), pixels]
            array = np.moveaxis(array, 2, 0) if self.layout.channels_first else array
        rank = self.type.rank
        shape = (array.size,) if self.is_flat else array.shape[:rank]
        yield FileSample([np.ascontiguousarray(array).reshape((1,) * (rank - len(shape)) + shape)])

    def _fitted(self, image: Any) -> Array:
        """`[height, width, channels]`."""
        from PIL import Image, ImageOps

        wanted = zip((self.layout.width, self.layout.height), image.size, strict=True)
        size: Any = tuple(side if isinstance(side, int) else own for side, own in wanted)
        given = "x".join(map(str, image.size))
        if self.is_flat:
            if isinstance(self.layout.width, int) and math.prod(image.size) != self.layout.width:
                raise UsageError(f"it is {given}, but the input is {self.type}, which does not say how to resize it")
        elif size != image.size:
            told = f"images such as one of {given} are resized to {size[0]}x{size[1]}"
            if (
                abs(image.width * size[1] / (image.height * size[0]) - 1) > _SAME_PROPORTIONS
                and not self.options.resize
            ):
                self.notes["size"] = f"{told}, and so stretched; --resize crop keeps their middle instead"
            self.notes.setdefault("size", told)
            resize = ImageOps.fit if self.options.resize == "crop" else Image.Image.resize
            image = resize(image, size, Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(image))


def _decoded(path: Path, channels: int) -> Any:
    """Upright, with 8 bits a channel."""
    from PIL import Image, ImageOps

    image: Any = None
    try:
        # Pillow warns of odd metadata, and of sizes that are still within the limit.
        with (
            warnings.catch_warnings(action="ignore"),
            decoder_silenced(path, ".tif", ".tiff"),
            Image.open(path, formats=_FORMATS) as image,
        ):
            if max(image.size) > MOST_IMAGE_SIDE:
                told = f"it says that it is {image.width}x{image.height}"
                raise Unsupported(f"{told}, and the limit for a side is {MOST_IMAGE_SIDE:,}")
            image.load()
            ImageOps.exif_transpose(image, in_place=True)
            return _with_channels(image, channels)
    except Error:
        raise
    except Image.UnidentifiedImageError:
        raise UsageError("it is not an image that can be read; save it as PNG or JPEG") from None
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise Unsupported(f"it says that it has more than {most:,} pixels, which is the limit") from None
    except MemoryError:
        size = f"{image.width}x{image.height}" if image else "of a size"
        raise UsageError(f"it says that it is {size}, for which there is no room; it may be damaged") from None
    except Exception as error:  # each decoder has its own
        raise UsageError(f"the image cannot be read: {error}") from None


def _with_channels(image: Any, channels: int) -> Any:
    from PIL import Image

    mode = "RGB" if channels == 3 else "L"
    if image.mode == "F":
        raise UsageError("its pixels are floats of no known range; save it with 8 bits, or in an .npz file")
    if image.mode.startswith("I"):  # converting would clip these 16 bits, not scale them
        image = Image.fromarray(np.rint(np.divide(image, 257, dtype=np.float32)).clip(0, 255).astype(np.uint8))
    return image if image.mode == mode else (image.convert("RGBA") if image.mode == "P" else image).convert(mode)
