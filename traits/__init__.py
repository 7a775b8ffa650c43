"""Plant architecture and measurements from labelled clouds."""

from phytoscan.core.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "shoots.organs": ["ShootOrgans", "Leaf", "find_architecture"],
        "comparison": ["Score", "compare_traits"],
        "geometry.curves": ["Centreline"],
        "panicles.organs": ["PanicleOrgans", "find_panicle"],
        "panicles.measure": ["rice_traits"],
        "dictionary": ["TRAITS"],
        "flags": ["FLAGS", "explain_flag"],
        "measurement": ["Measurement", "measure_cloud", "number_leaves"],
        "rows": ["TraitRow"],
        "geometry.skeleton": ["Skeleton"],
        "tracking.series": ["track"],
        "tracking.sketch": ["sketch_plant"],
    },
)
