"""A plant of 14 leaves, and ways to handle its page."""

from dataclasses import replace

import numpy as np

from phytoscan.app.batch.run_scans import run
from phytoscan.core.crops import SHOOT_CLASSES
from phytoscan.core.formats.clouds.dispatch import write_cloud
from tests.traits.built_plants import tomato

LEAVES = 14
TALL = tomato(places=range(40, 40 + 30 * LEAVES, 30), angle=75, length=436, bend=(436, 0), pitch=1.2)


def tall_result(folder):
    """Run a batch of that plant, with its true labels, and return the folder of its result."""
    write_cloud(folder / "tall.ply", replace(TALL.cloud, meta={"classes": list(SHOOT_CLASSES)}))
    run(folder / "tall.ply", folder / "results", kind="tomato", jobs=1)
    return next(folder.glob("results/plants/*"))


def drawn(page):
    """The number of pixels that the finished picture covers, their box and a fingerprint."""
    page.wait_for_selector("#cloud[aria-busy=false]")
    return page.locator("#cloud").evaluate(
        """canvas => {
        const {width, height} = canvas, found = {area: 0, sum: 0, left: width, right: 0, top: height, bottom: 0};
        new Uint32Array(canvas.getContext("2d").getImageData(0, 0, width, height).data.buffer).forEach((pixel, at) => {
            if (pixel === 0xffffffff) return;
            const x = at % width, y = (at - x) / width;
            Object.assign(found, {area: found.area + 1, sum: (found.sum * 31 + pixel + at) % 1e9, bottom: y,
                left: Math.min(found.left, x), right: Math.max(found.right, x), top: Math.min(found.top, y)});
        });
        return found;
    }"""
    )


def on_screen(page, point):
    """Where in the window a point of the plant is drawn."""
    page.wait_for_selector("#cloud[aria-busy=false]")
    box = page.locator("#cloud").bounding_box()
    return np.add(
        page.evaluate("point => viewer.view.projector()(point)", list(map(float, point))), (box["x"], box["y"])
    )


def blade_centre(rank, along=85):
    return TALL.nodes[rank - 1] + along * TALL.directions[rank - 1]


def touch(page, *strokes):
    """Move one finger along each list of places, all at once."""
    device = page.context.new_cdp_session(page)
    for step, places in enumerate(zip(*strokes, strict=True)):
        fingers = [{"x": float(x), "y": float(y), "id": finger} for finger, (x, y) in enumerate(places)]
        device.send("Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": fingers})
    device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    device.detach()
