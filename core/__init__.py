"""Plain data, file formats and errors. Lengths are millimetres, angles degrees, z is up and colours are RGB."""

from phytoscan.core.exports import lazy_exports

__all__, __getattr__ = lazy_exports(
    __name__,
    {
        "calibration": ["Calibration", "Quality", "Turntable", "read_calibration", "write_calibration"],
        "camera": ["Camera"],
        "formats.cameras.dispatch": ["read_cameras"],
        "capture": ["Capture", "CaptureWriter", "Frame", "read_capture"],
        "cloud": ["Cloud", "Reconstruction"],
        "formats.clouds.dispatch": ["read_cloud", "write_cloud"],
        "errors": ["DeviceError", "InputError", "MissingDependencyError", "PhytoscanError"],
        "patterns.named": ["pattern_sequence"],
        "patterns.sequence": ["PatternSequence"],
        "threads": ["limit_threads"],
    },
)
