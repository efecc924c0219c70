"""Decodes an image of any depth, mode and file type to 8-bit RGB pixels, by its content and not its name."""

import io
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base as Tag

from oclbench.data.canonical import Pixels
from oclbench.data.source import Picture
from oclbench.support.errors import InputError

MOST_PIXELS = 80_000_000  # in one image
_ONE_PICTURE = ("MPO", "PSD")  # their further frames are previews and layers
_WHITE_IS_ZERO = 0
_WHOLE_RANGES = [(0, 2**bits - 1) for bits in (8, 10, 12, 16, 31, 32)]
_FLOAT_RANGES = [(0, 1), (-1, 1), (0, 255), (0, 65535)]
_FEWEST_LEVELS = 16  # a range that would leave the brightest value darker than this is not the data's


class Decoder:
    """Decodes one dataset's images. Without `as_shown`, it ignores orientation, profiles and transparency."""

    def __init__(self, pictures: Sequence[Picture], *, as_shown: bool) -> None:
        self._pictures, self._as_shown = pictures, as_shown
        self._scales: dict[str, tuple[float, float]] = {}
        self._measuring = threading.Lock()

    def rgb(self, picture: Picture) -> tuple[Image.Image, list[str]]:
        """The image, and a phrase for each change that it took."""
        changes: list[str] = []
        if isinstance(picture, Path):
            with _opened(picture) as image:
                if getattr(image, "is_animated", False) and image.format not in _ONE_PICTURE:
                    changes.append("cut to the first of several frames or pages")
                if self._as_shown:
                    _turn_upright(image, changes)
                shallow = self._shallow(image, changes)
                return _shown_colours(shallow, changes) if self._as_shown else shallow.convert("RGB"), changes
        image = Image.fromarray(picture if picture.dtype == np.uint8 else self._levels(picture, changes))
        return _shown_colours(image, changes) if self._as_shown else image.convert("RGB"), changes

    def _shallow(self, image: Image.Image, changes: list[str]) -> Image.Image:
        if (values := _deep_values(image)) is None:
            return image
        levels = self._levels(values, changes)
        if getattr(image, "tag_v2", {}).get(Tag.PhotometricInterpretation) == _WHITE_IS_ZERO:
            levels = 255 - levels  # Pillow does this for 8 bits alone
        shallow = Image.fromarray(levels)
        shallow.info["icc_profile"] = image.info.get("icc_profile")
        if "transparency" in image.info:
            shallow.putalpha(Image.fromarray(values != image.info["transparency"]))
        return shallow

    def _levels(self, values: NDArray[Any], changes: list[str]) -> Pixels:
        with self._measuring:  # a further pass, which 8-bit datasets never need
            self._scales = self._scales or _scales_of(self._deep_arrays())
        kind = values.dtype.name
        black, white = self._scales[kind]
        changes.append(f"scaled from {kind} to 8 bits, with {black:.10g} as black and {white:.10g} as white")
        if np.isnan(values).any():
            changes.append("made black where the value is NaN")
        shares = (values.astype(np.float64) - black) / (white - black)
        levels: Pixels = np.rint(255 * np.nan_to_num(shares.clip(0, 1))).astype(np.uint8)
        return levels

    def _deep_arrays(self) -> Iterator[NDArray[Any]]:
        for picture in self._pictures:
            if isinstance(picture, Path):
                with _opened(picture) as image:
                    values = _deep_values(image)
                if values is not None:
                    yield values
            elif picture.dtype != np.uint8:
                yield picture


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    too_large = f"it has too many pixels: the limit is {MOST_PIXELS:,}"
    try:
        with Image.open(path) as image:
            if image.width * image.height > MOST_PIXELS:  # known from the header, before any decoding
                raise Image.DecompressionBombError
            yield image
    except InputError:
        raise
    except Exception as error:  # each of Pillow's decoders has its own ways to fail
        known = {Image.DecompressionBombError: too_large, UnidentifiedImageError: "Pillow does not know its content"}
        reason = known.get(type(error)) or getattr(error, "strerror", None) or error
        raise InputError(f"Cannot decode the image {path}: {reason}. Replace or remove it.") from None


def _turn_upright(image: Image.Image, changes: list[str]) -> None:
    in_tiff = getattr(image, "tag_v2", {}).get(Tag.Orientation)  # loading applies this one, and forgets it
    image.load()
    with suppress(Exception):  # a viewer shows an image whose EXIF block is damaged
        if (in_tiff or image.getexif().get(Tag.Orientation)) in range(2, 9):
            changes.append("turned upright by an EXIF tag")
            ImageOps.exif_transpose(image, in_place=True)


def _deep_values(image: Image.Image) -> NDArray[Any] | None:
    """Its values, if they have more than 8 bits. Pillow itself keeps the top 8 of a colour image."""
    if image.mode != "F" and image.mode.partition(";")[0] != "I":
        return None
    values = np.asarray(image)
    tags = getattr(image, "tag_v2", {})
    if image.mode == "I" and tags.get(Tag.BitsPerSample) == (32,) and tags.get(Tag.SampleFormat, (1,)) == (1,):
        return values.view(np.uint32)  # Pillow reads an unsigned TIFF as signed
    return values


def _scales_of(arrays: Iterable[NDArray[Any]]) -> dict[str, tuple[float, float]]:
    """The values of black and white for each type of value. A scale for each image would erase brightness."""
    extremes: dict[str, list[float]] = {}
    for values in arrays:
        finite, known = values[np.isfinite(values)], extremes.setdefault(values.dtype.name, [])
        if finite.size:
            known[:] = min([*known, float(finite.min())]), max([*known, float(finite.max())])
    return {kind: _scale(kind, *(known or (0, 1))) for kind, known in extremes.items()}


def _scale(kind: str, lowest: float, highest: float) -> tuple[float, float]:
    for black, white in _FLOAT_RANGES if kind.startswith("float") else _WHOLE_RANGES:
        if black <= lowest and highest <= white and 256 * (highest - lowest * (black < 0)) >= _FEWEST_LEVELS * white:
            return black, white
    return lowest, highest if highest > lowest else lowest + 1


def _shown_colours(image: Image.Image, changes: list[str]) -> Image.Image:
    """The image in sRGB, on white. `changes` gains a phrase for each thing that was done."""
    profile, alpha = image.info.get("icc_profile"), None
    is_grey = image.mode in ("1", "L", "LA")
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode == "CMYK":
        changes.append("converted from CMYK")
    else:
        image = image.convert("L" if is_grey else "RGB")
    try:
        if profile and (transform := _to_srgb(profile, image.mode)):
            image = transform.apply(image)
            changes.append("converted to sRGB by a colour profile")
    except (ImageCms.PyCMSError, OSError, TypeError):
        changes.append("read as sRGB, since the colour profile is damaged or does not fit")
    image = image.convert("RGB")
    if alpha is not None and np.asarray(alpha).min() < 255:
        changes.append("laid on white where transparent")
        return Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image


@lru_cache(maxsize=32)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform from a profile to sRGB. None for a copy of sRGB itself, which would only add rounding errors."""
    transform = ImageCms.buildTransform(io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB")
    bands = Image.getmodebands(mode)
    grid = bytes(itertools.chain.from_iterable(itertools.product(range(0, 256, 51), repeat=bands)))
    probe = Image.frombytes(mode, (len(grid) // bands, 1), grid)
    shift = np.asarray(transform.apply(probe), int) - np.asarray(probe.convert("RGB"))
    return transform if abs(shift).max() > 1 else None
