"""Every trait: what it is measured on, its unit and its method."""

from typing import NamedTuple


class Trait(NamedTuple):
    """`organ` is what a value describes, and `ranked` says that there is one value for each of several."""

    organ: str
    unit: str
    method: str
    ranked: bool = False


TRAITS = {
    "height": Trait("plant", "mm", "The highest point above the soil or, with no soil, above the lowest stem point"),
    "width": Trait("plant", "mm", "The largest horizontal distance between two points"),
    "projected_area": Trait("plant", "mm2", "The area covered, seen from straight above"),
    "volume": Trait("plant", "mm3", "The volume of the convex hull"),
    "leaf_count": Trait("plant", "count", "The ranked organs of the main stem"),
    "blade_count": Trait("plant", "count", "Single blades and leaflets, those of branches included"),
    "total_leaf_area": Trait("plant", "mm2", "One side of all blades, those of branches included"),
    "stem_length": Trait("stem", "mm", "Along the centreline, from the base to the tip, or to a panicle's neck"),
    "stem_diameter": Trait("stem", "mm", "The median from the base to the top node, or to a panicle's neck"),
    "node_height": Trait("leaf", "mm", "The node above the level that the plant's height is taken from", True),
    "internode_length": Trait("leaf", "mm", "The straight distance from the node below", True),
    "internode_diameter": Trait("leaf", "mm", "The stem's median diameter from the node below", True),
    "phyllotactic_angle": Trait(
        "leaf",
        "deg",
        "The turn from the direction of the leaf below, counter-clockwise from above, or down an inflorescence",
        True,
    ),
    "leaf_angle": Trait(
        "leaf", "deg", "Between the leaf's direction and the stem's upward chord over the 30 mm round the node", True
    ),
    "leaf_length": Trait("leaf", "mm", "From the node along petiole, rachis and midrib to the tip", True),
    "leaf_area": Trait("leaf", "mm2", "One side of the leaf's blades", True),
    "blade_length": Trait("leaf", "mm", "Along the midrib of the leaf's terminal blade", True),
    "blade_width": Trait("leaf", "mm", "Across the leaf's terminal blade, over its surface, where it is widest", True),
    "panicle_length": Trait("panicle", "mm", "Along the axis, from the neck to the end of the farthest grain"),
    "panicle_height": Trait("panicle", "mm", "The vertical extent of the panicle's points"),
    "panicle_width": Trait("panicle", "mm", "The largest extent square to the chord from the neck to the tip"),
    "panicle_volume": Trait("panicle", "mm3", "The sum of the ellipsoids fitted to the grains"),
    "primary_branches": Trait("panicle", "count", "Branches that leave the rachis"),
    "grain_count": Trait("panicle", "count", "The number of grains"),
    "grain_length": Trait("panicle", "mm", "The median length of a grain"),
    "grain_width": Trait("panicle", "mm", "The median width of a grain"),
    "grain_centre": Trait("panicle", "fraction", "The volume's mean place, from 0 at the neck to 1 at the tip"),
    "grain_share": Trait("section", "fraction", "The volume's share in each tenth of the axis, from the neck", True),
}
