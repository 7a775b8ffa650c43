"""Convert a cloud from one file format to another."""

from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import check_cloud_name, read_cloud, write_cloud
from phytoscan.core.formats.files import PathLike


def convert(source: PathLike, output: PathLike, units: str = "mm", up: str = "z") -> Cloud:
    """Read `source`, which is in `units` with the axis `up` upwards, and write it in millimetres with z up.

    Points whose position is not finite are dropped.
    """
    check_cloud_name(output)
    cloud = read_cloud(source, units, up, drop_invalid=True)
    write_cloud(output, cloud)
    return cloud
