"""Board detection, and solvers with a verdict for the booth, the projector, the turntable and the mat."""

from phytoscan.core.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "targets.boards": ["Board", "parse_board"],
        "booth": ["solve_booth"],
        "checking": ["Check", "check_board"],
        "targets.detection": ["Detection", "detect_board", "explain_miss"],
        "guidance": ["Advice", "Guide"],
        "lenses": ["solve_lenses"],
        "mat": ["MatPoses", "pose_from_mat"],
        "plant_check": ["check_silhouettes"],
        "targets.printing": ["board_picture"],
        "projector": ["solve_projector"],
        "targets.projector_corners": ["LitBoard", "read_lit_board"],
        "response": ["response_from_ramp"],
        "turntable": ["solve_turntable"],
        "verdict": ["Finding", "Result"],
    },
)
