"""Convert a cloud from one file format to another."""

from phytoscan.core.cloud import Cloud
from phytoscan.core.formats.clouds.dispatch import check_cloud_name, read_cloud, write_cloud
from phytoscan.core.formats.files import PathLike
from phytoscan.core.formats.outputs import check_outputs


def convert(
    source: PathLike, output: PathLike, units: str = "mm", up: str = "z", *, cloudcompare: bool = False
) -> Cloud:
    """Read `source`, which is in `units` with the axis `up` upwards, and write it with z up, in mm (LAS in metres).

    Points whose position is not finite are dropped. With `cloudcompare`, the output is a PLY that keeps its labels,
    plant, time and flags when CloudCompare opens and saves it.
    """
    check_cloud_name(output)
    cloud = read_cloud(source, units, up, drop_invalid=True)
    check_outputs(output, inputs=[source], cloud=cloud)
    write_cloud(output, cloud, cloudcompare)
    return cloud
