"""From pictures to clouds: silhouettes and carving for the booth, decoding and stitching for the turntable."""

from phytoscan.core.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "carving.reconstruct": ["reconstruct_booth"],
        "carving.settings": ["BoothSettings"],
        "carving.repair.robust_carve": ["carve_robustly"],
        "carving.carver": ["carve"],
        "structured_light.decoding.stack": ["DecodeSettings", "Decoded", "decode"],
        "structured_light.partial_clouds": ["stitch_clouds"],
        "structured_light.depth.triangulation": ["Triangulator"],
        "structured_light.reconstruct": ["Stop", "TurntableSettings", "reconstruct_turntable"],
        "carving.hull": ["Hull"],
        "carving.mesh": ["hull_mesh"],
        "carving.repair.poses": ["refine_poses"],
        "carving.silhouettes.single": ["find_silhouettes", "silhouette"],
        "carving.surface": ["surface_points"],
        "views.visibility": ["sample_views"],
        "carving.volume": ["Grid", "find_shared_volume"],
    },
)
