"""Files to files: each command of the command line is a thin call of one of these functions."""

from phytoscan.core.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "batch.runner": ["run"],
        "measuring.compare": ["compare", "read_traits"],
        "calibrating.print_board": ["print_board"],
        "calibrating.recorded": ["calibrate_booth", "calibrate_projector", "calibrate_turntable"],
        "calibrating.check": ["check_calibration"],
        "calibrating.export": ["export_calibration"],
        "calibrating.live": ["calibrate_booth_live", "calibrate_projector_live", "calibrate_turntable_live"],
        "clouds.convert": ["convert"],
        "synthetic.demo": ["demo"],
        "synthetic.simulate": ["scan_plant", "simulate"],
        "capturing.import_views": ["import_views"],
        "capturing.import_patterns": ["import_patterns"],
        "clouds.stitch": ["reconstruct_scan", "stitch"],
        "capturing.doctor": ["check_rig"],
        "capturing.rig_setup": ["write_bitmaps", "write_rig_file"],
        "capturing.scan": ["scan", "scan_list"],
        "web.station": ["open_station"],
        "web.viewer": ["Viewer", "view_page"],
        "workers": ["Workers"],
        "learning.lift": ["lift_labels"],
        "measuring.measure": ["measure", "write_traits"],
        "clouds.reconstruct": ["reconstruct"],
        "learning.datasets": ["check_dataset", "read_dataset"],
        "learning.evaluate": ["cross_validate", "evaluate"],
        "learning.preview": ["preview_augmentations"],
        "learning.rank": ["rank_clouds"],
        "synthetic.retrain": ["retrain"],
        "learning.segment": ["load_model", "model_path", "save_model", "segment", "segment_files", "set_roles"],
        "learning.study": ["study"],
        "learning.train": ["train"],
    },
)
