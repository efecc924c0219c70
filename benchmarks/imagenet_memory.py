"""Peak anonymous memory while ImageNet-100 is prepared and streamed, on generated images (Linux).

    python benchmarks/imagenet_memory.py 1300 13000

Pages of the memory-mapped dataset are not counted: the system drops them whenever it needs the room.
"""

import io
import re
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

# The smallest network and no augmentation, so that what is left is the data's own share.
STREAM = "run --protocol fairocl --method er --dataset imagenet100 --buffer 2000 --seeds 1 --jobs 1 --device cpu"
SMALL = "--set network=tiny width=2 augmentation=none replay_batch=10"


def write_images(root: Path, count: int) -> None:
    for label in range(100):
        pixels = np.random.default_rng(label).integers(0, 256, (6, 8, 3), np.uint8)
        Image.fromarray(pixels).resize((320, 240)).save(encoded := io.BytesIO(), "JPEG")
        for split, each in (("train", count // 100), ("val", 1)):
            (folder := root / split / f"n{label:08}").mkdir(parents=True)
            for number in range(each):
                (folder / f"{number}.JPEG").write_bytes(encoded.getvalue())


def anonymous_kilobytes(pid: int) -> int:
    """Of a process and all below it."""
    with suppress(OSError):
        own = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())
        children = [
            child for path in Path(f"/proc/{pid}/task").glob("*/children") for child in path.read_text().split()
        ]
        return (int(own[1]) if own else 0) + sum(anonymous_kilobytes(int(child)) for child in children)
    return 0


def peak_gigabytes(command: str, folder: str) -> float:
    words = [sys.executable, "-m", "oclbench", *command.split(), "--data", "data"]
    process, peak = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL), 0
    while process.poll() is None:
        peak = max(peak, anonymous_kilobytes(process.pid))
        time.sleep(0.05)
    if process.returncode:
        sys.exit(f"`bench {command}` failed.")
    return peak * 1024 / 1e9


def main() -> None:
    for count in map(int, sys.argv[1:] or (1300, 13000)):
        with TemporaryDirectory() as folder:
            write_images(Path(folder, "images"), count)
            preparing = peak_gigabytes("data prepare imagenet100 --from images", folder)
            streaming = peak_gigabytes(f"{STREAM} {SMALL}", folder)
        size = count * 224**2 * 3 / 1e9
        print(f"{count:,} images ({size:.1f} GB): {preparing:.2f} GB to prepare, {streaming:.2f} GB to run")


if __name__ == "__main__":
    main()
