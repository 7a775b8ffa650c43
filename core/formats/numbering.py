"""Which file belongs to which camera."""

import re
from collections.abc import Sequence
from pathlib import Path

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import safe_name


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
