"""Procedural plants and boards with their ground truth, and the renderers that show them to a rig's cameras."""

from phytoscan.core.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "rendering.boards": ["render_board"],
        "booth": ["booth_calibration", "render_booth", "render_silhouettes"],
        "rendering.look": ["Look"],
        "growing": ["grow_plant"],
        "mesh": ["Mesh", "ellipsoid", "merge", "sample_surface", "tube", "with_true_labels"],
        "tomato": ["grow_tomato"],
        "plants.truth": ["label_hull"],
        "plant": ["Plant", "TrueSkeleton", "TrueTrait"],
        "rendering.projector_light": ["Optics", "TracedView"],
        "rice": ["Panicle", "grow_rice"],
        "scanners": ["laser_scan", "phone_scan"],
        "structured_light": ["Stage", "trace_board"],
        "turntable_rig": ["turntable_calibration"],
    },
)
