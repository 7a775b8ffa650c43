"""HTML pages that open offline. Templates are in data/pages, and every value is escaped."""

import base64
from functools import cache
from typing import Any

import jinja2
import numpy as np

from phytoscan.core.formats.images import encode_image


def image_uri(image: np.ndarray, suffix: str = ".jpg") -> str:
    """A `data:` address for an RGB (h, w, 3) or grey (h, w) image."""
    kind = "jpeg" if suffix == ".jpg" else suffix.lstrip(".")
    return f"data:image/{kind};base64,{base64.b64encode(encode_image(image, suffix)).decode()}"


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("phytoscan.app", "data/pages"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def render_page(template: str, **values: Any) -> str:
    """Fill a template. One that extends `base.html` takes a `title` and fills the block `body`."""
    return _environment().get_template(template).render(**values)
