"""Settings files that users type: TOML, checked against a pydantic model."""

import tomllib
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from phytoscan.core.errors import InputError
from phytoscan.core.formats.files import PathLike, check_format, read_text

MAX_DEPTH = 20  # Of tables and arrays within each other. Our own files reach five.
_TOO_DEEP = f"its tables or arrays are nested more than {MAX_DEPTH} deep"


class Settings(BaseModel):
    """Base for settings. An unknown key is an error, so that a misspelt one is not silently ignored."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


Model = TypeVar("Model", bound=BaseModel)


def read_toml(path: PathLike) -> dict[str, Any]:
    """The tables of a TOML file, less its optional `format` number, which is checked."""
    try:
        data = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        hint = ". Write a Windows path in single quotes" if "\\" in str(error) or "hex value" in str(error) else ""
        raise InputError(f"{path}: not valid TOML: {error}{hint}") from error
    except RecursionError as error:
        raise InputError(f"{path}: {_TOO_DEEP}") from error
    _check_depth(data, path)
    if "format" in data:
        check_format(data.pop("format"), path)
    return data


def _check_depth(value: object, path: PathLike, depth: int = 0) -> None:
    """Dotted keys nest without limit, and would overflow the stack of whatever walks them next."""
    if depth > MAX_DEPTH:
        raise InputError(f"{path}: {_TOO_DEEP}")
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        _check_depth(inner, path, depth + 1)


def validate(model: type[Model], data: Any, source: object) -> Model:
    """Build `model` from plain data, or raise one message that names `source` and each bad key."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = []
        for fault in error.errors():
            cause = "unknown key" if fault["type"] == "extra_forbidden" else fault["msg"].removeprefix("Value error, ")
            faults.append(": ".join(filter(None, [".".join(map(str, fault["loc"])), cause])))
        raise InputError(f"{source}: {'; '.join(faults[:8])}") from error


def read_settings(path: PathLike, model: type[Model]) -> Model:
    return validate(model, read_toml(path), path)
