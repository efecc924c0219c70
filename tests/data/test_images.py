"""Images are stored as a viewer shows them."""

import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageCms

from oclbench.data.images import Decoder
from oclbench.data.source import is_image
from oclbench.support.errors import InputError
from support import noise, write_class_folders

RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
COLOURS = noise(1, 16)[0]


def shown(image, name="image.png", as_shown=True, **options):
    image.save(name, **options)
    rgb, changes = Decoder([Path(name)], as_shown=as_shown).rgb(Path(name))
    return np.asarray(rgb), " ".join(changes)


def grey(levels):
    return np.dstack([levels] * 3)


def linear_grey_profile():
    """An ICC profile whose values are proportional to light."""
    white = struct.pack(">3i", 63190, 65536, 54061)
    tags = {b"wtpt": b"XYZ " + bytes(4) + white, b"kTRC": b"curv" + bytes(8)}
    table, body = struct.pack(">I", len(tags)), b""
    for name, data in tags.items():
        table += name + struct.pack(">II", 132 + 12 * len(tags) + len(body), len(data))
        body += data
    header = struct.pack(">I4xI", 128 + len(table) + len(body), 0x02100000) + b"mntrGRAYXYZ " + bytes(12) + b"acsp"
    return (header.ljust(68, b"\0") + white).ljust(128, b"\0") + table + body


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("a.png", RAMP.astype(np.uint16) * 257),
        ("a.pgm", RAMP.astype(np.uint16) * 257),
        ("a.jp2", RAMP.astype(np.uint16) * 257),
        ("a.tif", (RAMP.astype(np.uint16) * 257).astype(">u2")),
        ("a.png", np.rint(RAMP / 255 * 4095).astype(np.uint16)),
        ("a.png", RAMP.astype(np.uint16)),
        ("a.tif", RAMP.astype(np.int32) * 257),
        ("a.tif", np.rint(RAMP / 255 * (2**31 - 1)).astype(np.int32)),
        ("a.tif", RAMP.astype(np.int32) * 16 - 1024),
        ("a.tif", RAMP.astype(np.float32) / 255),
        ("a.pfm", RAMP.astype(np.float32) / 127.5 - 1),
        ("a.tif", RAMP.astype(np.float32)),
        ("a.tif", RAMP.astype(np.float32) / 50 - 2),
    ],
)
def test_every_depth_gives_the_8_bit_picture(name, values):
    pixels, said = shown(Image.fromarray(values), name)
    assert np.array_equal(pixels, grey(RAMP))
    assert "to 8 bits" in said


def test_an_unsigned_32_bit_tiff_is_not_read_as_signed():
    Image.fromarray((RAMP.astype(np.uint32) * 0x01010101).view(np.int32)).save(path := Path("a.tif"))
    signed, unsigned = (struct.pack("<HHIH", 339, 3, 1, kind) for kind in (2, 1))
    path.write_bytes(path.read_bytes().replace(signed, unsigned))
    assert np.array_equal(Decoder([path], as_shown=True).rgb(path)[0], grey(RAMP))


def test_one_scale_serves_the_whole_dataset():
    dim, bright = np.array([[0.0, 200.0]]), np.array([[np.nan, -100.0, 410.0]])
    decoder = Decoder([dim, bright], as_shown=True)
    assert np.asarray(decoder.rgb(dim)[0])[0, :, 0].tolist() == [50, 150]
    assert np.asarray(decoder.rgb(bright)[0])[0, :, 0].tolist() == [0, 0, 255]
    assert "NaN" in decoder.rgb(bright)[1][-1]


@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_transparency_is_laid_on_white(mode):
    image = Image.new(mode, (16, 16), (100,) * len(mode))
    image.putalpha(Image.fromarray(RAMP))
    pixels, said = shown(image)
    assert np.abs(pixels - grey(255 - (255 - 100) * (RAMP / 255))).max() <= 0.51
    assert "on white" in said


@pytest.mark.parametrize(("name", "mode"), [("a.png", "P"), ("a.gif", "P"), ("a.png", "L"), ("a.png", "I;16")])
def test_a_transparent_colour_is_white(name, mode):
    image = Image.fromarray(RAMP.astype(np.uint16) * 257) if mode == "I;16" else Image.fromarray(RAMP).convert(mode)
    assert np.array_equal(shown(image, name, transparency=0)[0], grey(np.where(RAMP, RAMP, 255)))


def test_one_bit_palette_cmyk_and_lab_images():
    assert np.array_equal(shown(Image.fromarray(RAMP > 99), "a.tif")[0], grey(255 * (RAMP > 99)))
    indexed = Image.fromarray(RAMP)
    indexed.putpalette(COLOURS.tobytes())
    assert np.array_equal(shown(indexed)[0], COLOURS)
    assert shown(Image.new("CMYK", (8, 8), (255, 0, 55, 0)), "a.jpg", quality=100)[0][0, 0].tolist() == [0, 255, 200]
    # L* = 50 is 18.4% of white's light, which sRGB writes as 119.
    assert np.abs(shown(Image.new("LAB", (8, 8), (128, 128, 128)), "a.tif")[0] - 119.0).max() <= 1


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.webp"])
@pytest.mark.parametrize(
    ("tag", "upright"), [(3, np.rot90(COLOURS, 2)), (6, np.rot90(COLOURS, -1)), (2, COLOURS[:, ::-1])]
)
def test_exif_orientation_is_applied_once(name, tag, upright):
    exif = Image.Exif()
    exif[0x0112] = tag
    pixels, said = shown(Image.fromarray(COLOURS), name, exif=exif, lossless=True)
    assert np.array_equal(pixels, upright)
    assert "upright" in said


def test_a_colour_profile_is_applied_unless_it_is_srgb_or_damaged():
    light = RAMP / 255
    encoded = 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
    pixels, said = shown(Image.fromarray(RAMP), icc_profile=linear_grey_profile())
    assert np.abs(pixels - grey(encoded))[1:].max() <= 1.5  # LittleCMS interpolates coarsely near black
    assert "to sRGB" in said
    for profile, expected in ((ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(), ""), (b"?", "read")):
        pixels, said = shown(Image.fromarray(COLOURS), icc_profile=profile)
        assert np.array_equal(pixels, COLOURS)
        assert said[:4] == expected


def test_public_sets_are_decoded_as_torchvision_decodes_them():
    from torchvision.datasets.folder import pil_loader

    exif = Image.Exif()
    exif[0x0112] = 6
    four = Image.fromarray(np.dstack([COLOURS, RAMP]))
    for image, name in ((four, "a.png"), (four.convert("CMYK"), "a.jpg"), (Image.fromarray(RAMP), "a.jpg")):
        pixels, _ = shown(image, name, as_shown=False, exif=exif, icc_profile=linear_grey_profile())
        assert np.array_equal(pixels, pil_loader(name))


@pytest.mark.parametrize("name", ["a.gif", "a.tif", "a.apng"])
def test_the_first_of_several_frames_is_taken_aloud(name):
    pixels, said = shown(Image.fromarray(RAMP), name, save_all=True, append_images=[Image.fromarray(RAMP.T)])
    assert np.array_equal(pixels, grey(RAMP))
    assert "first of several frames" in said


@pytest.mark.parametrize("suffix", ["tga", "pcx", "qoi", "j2k", "sgi", "dib", "pnm", "ico", "dds", "", "png?w=9"])
def test_any_file_type_is_an_image(suffix):
    name = f"a.{suffix}".rstrip(".")
    pixels, _ = shown(Image.fromarray(COLOURS), name, **({} if suffix.isalnum() else {"format": "PNG"}))
    assert is_image(Path(name))
    assert np.array_equal(pixels, COLOURS)


@pytest.mark.parametrize("side", [9000, 60_000])
def test_a_bomb_is_refused_by_its_header(side):
    Path("a.pgm").write_text(f"P5 {side} {side} 255 ")
    with pytest.raises(InputError, match="the limit is 80,000,000"):
        Decoder([], as_shown=True).rgb(Path("a.pgm"))


def test_a_16_bit_dataset_is_its_8_bit_copy_and_says_so(prepared):
    images, labels = noise(20)[..., 0], np.arange(20) % 2
    write_class_folders("eight", images, labels)
    write_class_folders("sixteen", images.astype(np.uint16) * 257, labels)
    expected = prepared("eight")[0].info
    dataset, printed = prepared("sixteen")
    assert dataset.info == expected
    assert "20 images scaled from uint16 to 8 bits, with 0 as black and 65535 as white" in printed
