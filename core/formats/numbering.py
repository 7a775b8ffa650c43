"""Which file belongs to which camera."""

import re
from collections.abc import Sequence
from pathlib import Path

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import safe_name
from phytoscan.core.formats.images import IMAGE_SUFFIXES


def picture_name(path: str) -> str:
    """A picture's path without its suffixes, its leading dots or an `images` folder: `./images/a.jpg.png` is `a`."""
    name = re.sub(r"^(.*/)?(images|masks)/|^(\.*/)+", "", path.replace("\\", "/"))
    while name.casefold().endswith(IMAGE_SUFFIXES):
        name = name.rpartition(".")[0]
    return name


def view_numbers(names: Sequence[str]) -> list[int | None]:
    """Each name's view number: the one after `cam` or `view`, or else the last one that differs between names."""
    runs = [[int(digits) for digits in re.findall(r"\d+", name)] for name in names]
    place = -1
    for back in range(1, max(map(len, runs), default=0) + 1):
        if len({numbers[-back] for numbers in runs if len(numbers) >= back}) > 1:
            place = -back
            break
    plain = [numbers[place] if len(numbers) >= -place else None for numbers in runs]
    marks = [re.findall(r"(?<![a-z])(?:camera|cam|view)[\s_-]*(\d+)", name.casefold()) for name in names]
    marked = [int(mark[-1]) if mark else number for mark, number in zip(marks, plain, strict=True)]
    # One camera's turntable series is named like cam1_000, cam1_001.
    return marked if len(set(marked)) > 1 or len(names) == 1 else plain


def by_number(files: Sequence[Path]) -> dict[int, Path]:
    """Files by their view number. One without a number, or two with the same, is an error."""
    found: dict[int, Path] = {}
    for path, number in zip(files, view_numbers([path.stem for path in files]), strict=True):
        if number is None:
            raise InputError(f"{path}: its name holds no camera number")
        if number in found:
            raise InputError(f"{path}: {found[number].name} is numbered {number} too; keep one file a camera")
        found[number] = path
    return found


def match_files(files: Sequence[Path], cameras: Sequence[str]) -> dict[str, Path]:
    """Files by camera name: matched by name where they bear the cameras' names, and otherwise by number."""
    named = {key.casefold(): name for name in cameras for key in (name, safe_name(name))}
    stems = [path.stem.casefold() for path in files]
    if set(stems) <= set(named) and len(set(stems)) == len(stems):
        return {named[stem]: path for stem, path in zip(stems, files, strict=True)}
    numbers = view_numbers(cameras)
    if None in numbers or len(set(numbers)) < len(numbers):
        stranger = next((path for path in files if path.stem.casefold() not in named), files[0])
        raise InputError(f"{stranger}: the cameras are not numbered, so name it after one of: {', '.join(cameras)}")
    names = dict(zip(numbers, cameras, strict=True))
    found = by_number(files)
    for number, path in found.items():
        if number not in names:
            raise InputError(f"{path}: there is no camera {number}; the cameras are {cameras[0]} to {cameras[-1]}")
    return {names[number]: path for number, path in found.items()}


def match_pictures(folder: Path, files: Sequence[Path], cameras: Sequence[str]) -> dict[str, Path]:
    """Files under `folder` by camera name, for cameras that are named after pictures. The rest have no pose.

    Names are compared with their folders, then without, and last by their numbers.
    """
    paths = [picture_name(path.relative_to(folder).as_posix()).casefold() for path in files]
    posed = [name.casefold() for name in cameras]
    ways: list[tuple[Sequence[object], Sequence[object]]] = [
        (paths, posed),
        ([path.rpartition("/")[2] for path in paths], [name.rpartition("/")[2] for name in posed]),
        ([safe_name(picture_name(path.name)).casefold() for path in files], posed),
        (view_numbers(paths), view_numbers(posed)),
    ]
    for of_files, of_cameras in ways:
        names = dict(zip(of_cameras, cameras, strict=True))
        if len(names) < len(cameras) or None in names or not names.keys() & set(of_files):
            continue
        found: dict[str, Path] = {}
        for key, path in zip(of_files, files, strict=True):
            if key in names and found.setdefault(names[key], path) != path:
                raise InputError(f"{path}: {found[names[key]].name} is picture {names[key]} too; keep one of them")
        return found
    raise InputError(f"{folder}: no picture has the name or the number of one that has a pose, such as {cameras[0]}")
