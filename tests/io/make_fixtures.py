"""Writes tests/io/data with NumPy, Pillow, tifffile and safetensors. The files are also the fuzzers' seeds.

Every file in grey/ and colour/ holds the same pixels, which images_test.cpp works out for itself.
"""

import gzip
import struct
import zipfile
import zlib
from pathlib import Path
from unittest import mock

import numpy as np
import tifffile
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import save_file

DATA = Path(__file__).parent / "data"
GREY, COLOUR, OTHER = DATA / "grey", DATA / "colour", DATA / "other"
HEIGHT, WIDTH = 5, 6
ORIENTATION = 0x0112
Pixels = NDArray[np.uint8]


def pixels(channels: int) -> Pixels:
    image, row, column, channel = np.indices((2, HEIGHT, WIDTH, channels))
    return np.asarray((83 * image + 37 * row + 11 * column + 101 * channel) % 256, np.uint8)


def write_arrays(grey: Pixels, colour: Pixels) -> None:
    for name, dtype in {"u1": "u1", "i2-big": ">i2", "u2": "<u2", "i8": "<i8", "f2": "<f2", "f8-big": ">f8"}.items():
        np.save(GREY / f"{name}.npy", grey.astype(dtype))
    np.save(GREY / "16-bit.npy", grey.astype(">u2") * 257)
    np.save(GREY / "unit-f4.npy", grey[..., None].astype("f4") / 255)
    np.save(GREY / "fortran.npy", np.asfortranarray(grey))
    np.save(COLOUR / "fortran-unit-f8.npy", np.asfortranarray(colour / 255))
    with (COLOUR / "channels-first-version-3.npy").open("wb") as file:
        np.lib.format.write_array(file, colour.transpose(0, 3, 1, 2).copy(), version=(3, 0))
    np.savez(GREY / "stored.npz", grey)
    np.savez_compressed(COLOUR / "deflated.npz", images=colour, labels=[7, 3], names=["a", "b"])
    fields = np.zeros(2, [("name]", "U2"), ("box", "f4", (4,)), ("more", [("a", "u1")])])
    np.savez(OTHER / "one-hot.npz", images=grey, labels=np.eye(3, dtype="f4")[[2, 0]], ids=[70, 71], table=fields)
    np.savez(OTHER / "text-labels.npz", images=grey, labels=["cat", "dog"], ids=[70, 71])
    with mock.patch.object(zipfile, "ZIP64_LIMIT", 16):
        np.savez(GREY / "zip64.npz", y_test=[1], x_test=255 - grey[:1], x_train=grey, y_train=[[4], [9]])
    idx = struct.pack(">HBB3I", 0, 0x08, 3, *grey.shape) + grey.tobytes()
    (GREY / "plain.idx").write_bytes(idx)
    (GREY / "two-members.gz").write_bytes(gzip.compress(idx[:9], mtime=0) + gzip.compress(idx[9:], mtime=0))
    (GREY / "floats.idx").write_bytes(struct.pack(">HBB3I", 0, 0x0D, 3, *grey.shape) + grey.astype(">f4").tobytes())


def write_interlaced_png(path: Path, colour: Pixels) -> None:
    """With 16 bits a sample. Pillow writes neither."""

    def chunk(kind: bytes, content: bytes) -> bytes:
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    passes = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]
    wide = colour.repeat(2, axis=2)
    rows = b"".join(b"\0" + row.tobytes() for y, x, down, across in passes for row in wide[y::down, x::across])
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", WIDTH, HEIGHT, 16, 2, 0, 0, 1))
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(rows)) + chunk(b"IEND", b""))


def write_bmp(path: Path, height: int, bits: int, compression: int, table: bytes, data: bytes) -> None:
    """The forms that Pillow does not write. It reads them, which checks this script."""
    offset = 14 + 40 + len(table)
    colours = len(table) // 4 if bits <= 8 else 0
    header = struct.pack("<IiiHHIIiiII", 40, WIDTH, height, 1, bits, compression, len(data), 0, 0, colours, 0)
    path.write_bytes(b"BM" + struct.pack("<III", offset + len(data), 0, offset) + header + table + data)
    assert np.array_equal(Image.open(path).convert("RGB"), pixels(1 if path.parent == GREY else 3)[0] * np.ones(3))


def write_pictures(grey: Pixels, colour: Pixels) -> None:
    for folder, image in {GREY: Image.fromarray(grey), COLOUR: Image.fromarray(colour)}.items():
        for suffix in ["png", "bmp"]:
            image.save(folder / f"plain.{suffix}")
        image.convert("RGB").quantize(HEIGHT * WIDTH).save(folder / "palette.png")
        image.convert(image.mode + "A").save(folder / "opaque.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(GREY / "16-bit.png")
    write_interlaced_png(COLOUR / "interlaced-16-bit.png", colour)
    masked = np.pad(colour, ((0, 0), (0, 0), (1, 0)))[..., [0, 3, 2, 1]].tobytes()
    write_bmp(COLOUR / "masks-top-down.bmp", -HEIGHT, 32, 3, struct.pack("<3I", 0xFF << 24, 0xFF << 16, 0xFF00), masked)
    greys = b"".join(bytes([value] * 3 + [0]) for value in grey.flat)
    rows = np.arange(HEIGHT * WIDTH).reshape(HEIGHT, WIDTH)[::-1].tolist()
    runs = b"".join(bytes([1, row[0], 0, WIDTH - 1, *row[1:], 0, 0, 0]) for row in rows)
    write_bmp(GREY / "runs.bmp", HEIGHT, 8, 1, greys, runs + b"\0\1")

    Image.fromarray(colour).save(COLOUR / "lossless.webp", lossless=True)
    Image.fromarray(colour).convert("RGBA").save(COLOUR / "opaque-lzw.tiff", compression="tiff_lzw")
    Image.fromarray(colour).quantize(HEIGHT * WIDTH).save(COLOUR / "palette.tiff")
    tifffile.imwrite(GREY / "16-bit-big.tiff", grey.astype(np.uint16) * 257, byteorder=">", rowsperstrip=2)
    planes = colour.transpose(2, 0, 1)
    tifffile.imwrite(COLOUR / "planar-tiles.tiff", planes, photometric="rgb", tile=(16, 16), compression="zlib")
    tifffile.imwrite(OTHER / "pages.tiff", np.stack([grey, grey]), photometric="minisblack")
    tifffile.imwrite(OTHER / "floats.tiff", grey.astype(np.float32))
    frames = [Image.fromarray(colour), Image.fromarray(255 - colour)]
    frames[0].save(OTHER / "animation.webp", save_all=True, append_images=frames[1:])

    turn = Image.Transpose
    stored = [turn.FLIP_LEFT_RIGHT, turn.ROTATE_180, turn.FLIP_TOP_BOTTOM, turn.TRANSPOSE]
    for orientation, how in enumerate([*stored, turn.ROTATE_90, turn.TRANSVERSE, turn.ROTATE_270], start=2):
        exif = Image.Exif()
        exif[ORIENTATION] = orientation
        Image.fromarray(grey).transpose(how).save(GREY / f"orientation-{orientation}.png", exif=exif)
        turned = Image.fromarray(colour).transpose(how)
        if orientation == 6:
            turned.save(COLOUR / "orientation-6.webp", lossless=True, exif=exif)
        if orientation in (3, 8):
            inverted = 255 - np.array(Image.fromarray(grey).transpose(how))
            tags = [(ORIENTATION, "H", 1, orientation, False)]
            tifffile.imwrite(GREY / f"inverted-{orientation}.tiff", inverted, photometric="miniswhite", extratags=tags)


def write_jpegs(colour: Pixels) -> None:
    """JPEG loses detail, so what Pillow reads from each file is stored beside it."""
    image = Image.fromarray(colour)
    exif = Image.Exif()
    exif[ORIENTATION] = 6
    image.convert("L").save(OTHER / "grey.jpg")
    image.save(OTHER / "progressive.jpg", progressive=True)
    image.convert("CMYK").save(OTHER / "cmyk.jpg")
    image.transpose(Image.Transpose.ROTATE_90).save(OTHER / "turned.jpg", exif=exif)
    decoded = {path.name: np.array(Image.open(path).convert("RGB")) for path in OTHER.glob("*.jpg")}
    decoded["turned.jpg"] = np.rot90(decoded["turned.jpg"], -1).copy()
    smooth = Image.fromarray(colour[..., 0].astype(np.float32) / 255)
    for name, size in {"shrunk": (4, 2), "grown": (9, 7)}.items():
        decoded[name] = np.array(smooth.resize(size, Image.Resampling.BILINEAR))
    decoded["luma"] = np.array(image.convert("F")) / 255
    save_file(decoded, OTHER / "pillow.safetensors")


def write_tensors() -> None:
    kinds = ["bool", "uint8", "int8", "uint16", "int16", "uint32", "int32", "uint64", "int64", "float32", "float64"]
    tensors = {kind: np.array([[0, 1, 100], [-1, 0, 7]]).clip(0 if "u" in kind else -1).astype(kind) for kind in kinds}
    tensors["float16"] = np.array([1, -2.5, 65504, 2**-24, np.inf], np.float16)
    tensors["scalar"] = np.array(2.5, np.float32)
    tensors["empty"] = np.zeros((0, 3), np.float32)
    save_file(tensors, OTHER / "numpy.safetensors", metadata={"note": 'a "größe"\n'})
    written = {
        "count": np.array(-3, np.int64),
        "wide": np.array([0.1]),
        "param/größe": np.array([[1, 2, 3]], np.float32),
        "flags": np.array([True, False]),
    }
    save_file(written, OTHER / "written.safetensors", metadata={"note": 'a "b"\n'})


def main() -> None:
    for folder in [GREY, COLOUR, OTHER]:
        folder.mkdir(parents=True, exist_ok=True)
    grey, colour = pixels(1)[..., 0], pixels(3)
    write_arrays(grey, colour)
    write_pictures(grey[0], colour[0])
    write_jpegs(colour[0])
    write_tensors()


if __name__ == "__main__":
    main()
