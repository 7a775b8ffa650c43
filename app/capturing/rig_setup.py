"""Files for setting up a real rig: a rig file to start from, and the projector's flash images."""

from importlib import resources
from pathlib import Path
from typing import Any

from phytoscan.acquisition.drivers.flash_images import flash_images
from phytoscan.acquisition.opening import open_rig
from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, write_text
from phytoscan.core.formats.images import read_image, write_image
from phytoscan.core.formats.outputs import check_outputs
from phytoscan.core.patterns.named import DLP4500

EXAMPLES = ("booth", "turntable", "turntable-flash", "photo-turntable")


def write_rig_file(example: str, output: PathLike) -> None:
    """Write one of the commented `EXAMPLES`, to be filled in. An existing file is left alone."""
    if example not in EXAMPLES:
        raise InputError(f"{example}: not one of the example rigs {', '.join(EXAMPLES)}")
    check_outputs(output)
    if Path(output).exists():
        raise InputError(f"{output}: already exists")
    write_text(output, (resources.files("phytoscan.acquisition") / "data" / f"{example}.toml").read_text("utf-8"))


def _is_flash_image(path: Path) -> bool:
    try:
        return read_image(path).shape == (*DLP4500[::-1], 3)
    except InputError:
        return False


def write_bitmaps(rig: PathLike, output: PathLike, settings: dict[str, Any] | None = None) -> list[Path]:
    """Write a rig's patterns as the 24-bit BMP files that TI's GUI stores in flash, named in their order."""
    patterns = open_rig(rig, **(settings or {})).patterns
    if patterns is None:
        raise InputError(f"{rig}: it has no projector")
    images = flash_images(patterns)
    paths = [Path(output, f"{patterns.name}-{number:02d}.bmp") for number in range(len(images))]
    check_outputs(inputs=[rig], folders=[output], side=dict.fromkeys(paths, _is_flash_image))
    for path, image in zip(paths, images, strict=True):
        write_image(path, image)
    return paths
