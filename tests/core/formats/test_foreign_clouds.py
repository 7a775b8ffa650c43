"""Clouds as scanners, surveyors and other programs save them."""

import os
import shutil
import subprocess
from dataclasses import replace

import laspy
import numpy as np
import pytest

from phytoscan.core import Cloud, InputError, read_cloud, write_cloud
from phytoscan.core.edits import edited_labels, record_labels
from phytoscan.core.formats.clouds.dispatch import read_cloud_meta
from phytoscan.core.formats.clouds.meta import carried_meta, carrier_names
from tests.core.formats.test_cloud_files import random_cloud

META = {"plant": "pot é 7", "time": "2026-05-27T14:30:00+00:00", "flags": ["clipped"], "voxel": 0.5}
SURVEYED = "500000.000 5700000.000 10.000\n500000.010 5700000.200 10.100\n"


def text_cloud(tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "a.txt").write_text(text, encoding)
    return read_cloud(tmp_path / "a.txt", **options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "header",
    [
        "id,X (m),Y (m),Z (m)",
        "Größe,x_m,y_m,z_m",
        "id,Easting [metres],Northing [metres],Elevation [metres]",
        "id,pos_x in m,pos_y in m,pos_z in m",
        "Scan of pot 7\nid,X,Y,Z\n,[m],[m],[m]",
        "id X (m) Y (m) Z (m)",
    ],
)
def test_a_header_gives_the_columns_and_their_unit(tmp_path, header, encoding):
    rows = "7,0.1,0.2,0.3\n8,0.4,0.5,0.6\n".replace(",", "," if "," in header else " ")
    for units in ("mm", "m"):
        cloud = text_cloud(tmp_path, f"{header}\n{rows}", encoding, units=units)
        assert cloud.xyz.tolist() == [[100, 200, 300], [400, 500, 600]]
    with pytest.raises(InputError, match="Leave out --units"):
        read_cloud(tmp_path / "a.txt", "cm")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,X (ft),Y (ft),Z (ft)\n7,1,2,3\n", "line 1 looks like a header"),
        ("Nr;Rechts;Hoch;Höhe\n7;1;2;3\n", "line 1 looks like a header"),
        ("# a b c d\n\n7 1 2 3\n", "line 1 looks like a header"),
        (",V1,V2,V3\n7,1,2,3\n", "line 1 looks like a header"),
        ("X (m),Y (m),Z (cm)\n1,2,3\n", "same unit"),
        ("x,y,z\nft,ft,ft\n1,2,3\n", "line 2 is neither"),
        ("".join(f"{row} 1.5 2.5 3.5\n" for row in range(30)), "counts the rows"),
        ("0,1,2\n" + "1.5,2.5,3.5\n" * 30, "numbers the columns"),
    ],
)
def test_a_header_that_is_not_understood_is_never_skipped(tmp_path, text, cause):
    with pytest.raises(InputError, match=f"a.txt.*{cause}"):
        text_cloud(tmp_path, text)


@pytest.mark.parametrize("suffix", [".ply", ".npz", ".txt", ".las", ".laz"])
def test_surveyed_coordinates_keep_their_digits_and_their_place(tmp_path, suffix):
    cloud = text_cloud(tmp_path, SURVEYED, units="m")
    write_cloud(tmp_path / f"b{suffix}", cloud)
    for each in (cloud, read_cloud(tmp_path / f"b{suffix}")):
        np.testing.assert_allclose(each.xyz[1] - each.xyz[0], [10, 200, 100], atol=1e-3)
        np.testing.assert_allclose(each.xyz[0] + np.array(each.meta["shift"]), [5e8, 5.7e9, 1e4], rtol=0, atol=1e-3)


def test_the_shift_turns_with_the_cloud(tmp_path):
    cloud = text_cloud(tmp_path, SURVEYED, units="m", up="y")
    assert (cloud.xyz[0] + np.array(cloud.meta["shift"])).tolist() == [5e8, -1e4, 5.7e9]


@pytest.mark.parametrize(("offset", "zeros", "kept"), [(0, 40_000, 0), (500, 1, 0), (0, 1, 1)])
def test_rows_of_zeros_are_missing_depth_unless_they_can_be_a_point(tmp_path, offset, zeros, kept):
    plant = np.random.default_rng(0).normal(offset, 20, (200, 3))
    xyz = np.vstack([np.zeros((zeros, 3)), plant])
    write_cloud(tmp_path / "a.ply", Cloud(xyz, label=np.arange(len(xyz))))
    assert read_cloud(tmp_path / "a.ply").label.tolist() == list(range(zeros - kept, len(xyz)))


@pytest.mark.parametrize("suffix", [".ply", ".npz", ".las"])
@pytest.mark.parametrize(
    "meta",
    [{"voxel": "big"}, {"voxel": 0}, {"flags": 3}, {"flags": "clipped"}, {"classes": [1]}, {"plant": []}, {"time": 5}],
)
def test_a_wrong_type_in_our_header_is_named(tmp_path, suffix, meta):
    write_cloud(tmp_path / f"a{suffix}", Cloud(np.eye(3), meta=meta))
    for read in (read_cloud, read_cloud_meta):
        with pytest.raises(InputError, match=f"a{suffix}: {next(iter(meta))} in its phytoscan header must be"):
            read(tmp_path / f"a{suffix}")


@pytest.mark.parametrize("suffix", [".las", ".laz"])
@pytest.mark.parametrize("count", [0, 50])
def test_las_keeps_everything(tmp_path, cli, suffix, count):
    cloud = replace(random_cloud(count), blade=np.arange(count), meta=META)
    write_cloud(tmp_path / "a.ply", cloud)
    assert cli("convert", tmp_path / "a.ply", tmp_path / f"a{suffix}").code == 0
    back = read_cloud(tmp_path / f"a{suffix}")
    assert back.meta == read_cloud_meta(tmp_path / f"a{suffix}") == META
    for name, array in cloud.arrays().items() if count else ():
        np.testing.assert_allclose(getattr(back, name), array, rtol=0, atol=6e-4 * (name == "xyz"), err_msg=name)
    theirs = laspy.read(tmp_path / f"a{suffix}")
    assert theirs.header.are_points_compressed == (suffix == ".laz")
    np.testing.assert_allclose(theirs.xyz * 1000, cloud.xyz, atol=1e-3)
    np.testing.assert_array_equal(theirs["label"], cloud.label)


def survey(path, wkt=None):
    header = laspy.LasHeader(version="1.2", point_format=3)
    header.offsets, header.scales = [500_000, 5_700_000, 0], [0.001] * 3
    if wkt:
        header.vlrs.append(laspy.vlrs.known.WktCoordinateSystemVlr(wkt))
    points = laspy.LasData(header)
    points.x, points.y, points.z = np.loadtxt(SURVEYED.splitlines()).T
    points.classification, points.red = [2, 3], [65535, 0]
    points.write(path)
    return path


@pytest.mark.parametrize(("unit", "mm"), [('"metre",1', 1000), ('"foot",0.3048', 304.8)])
def test_a_survey_is_read_in_the_unit_of_its_coordinate_system(tmp_path, unit, mm):
    wkt = f'PROJCS["grid",GEOGCS["WGS 84",UNIT["degree",0.0174532925199433]],UNIT[{unit}]]'
    cloud = read_cloud(survey(tmp_path / "a.laz", wkt))
    np.testing.assert_allclose(cloud.xyz[1] - cloud.xyz[0], np.array([0.01, 0.2, 0.1]) * mm, atol=1e-3)
    assert cloud.label is None and cloud.colour.tolist() == [[255, 0, 0], [0, 0, 0]]
    write_cloud(tmp_path / "b.las", cloud)
    theirs = laspy.read(tmp_path / "b.las")
    assert list(theirs.classification) == [2, 3]
    assert [record.string for record in theirs.vlrs.get("WktCoordinateSystemVlr")] == [wkt] * (mm == 1000)


def test_a_las_file_that_cannot_be_used_names_the_cause(tmp_path):
    with pytest.raises(InputError, match="longitude and latitude"):
        read_cloud(survey(tmp_path / "a.las", 'GEOGCS["WGS 84",UNIT["degree",0.0174532925199433]]'))
    for name in ("b.las", "b.laz"):
        write_cloud(tmp_path / name, random_cloud(500))
        whole = (tmp_path / name).read_bytes()
        for length in (0, 3, 100, 300, 500, 3000, len(whole) - 3000):
            (tmp_path / name).write_bytes(whole[:length])
            with pytest.raises(InputError, match=name):
                read_cloud(tmp_path / name)


def test_fields_of_two_merged_clouds_are_not_taken_for_one():
    one, other = carrier_names(META), carrier_names({"plant": "another"})
    assert carried_meta(["label", *one]) == META
    with pytest.raises(InputError, match="several clouds"):
        carried_meta(one + other)


@pytest.mark.skipif(not shutil.which("CloudCompare"), reason="needs CloudCompare: apt install cloudcompare")
@pytest.mark.parametrize("saving", [["PLY"], ["PLY", "-PLY_EXPORT_FMT", "ASCII"], ["ASC", "-ADD_HEADER"]])
def test_cloudcompare_keeps_labels_plant_time_and_flags(tmp_path, cli, saving):
    cloud = record_labels(replace(random_cloud(), meta=META))
    write_cloud(tmp_path / "a.ply", cloud)
    assert cli("convert", tmp_path / "a.ply", tmp_path / "edit.ply", "--cloudcompare").code == 0

    def through_cloudcompare(*steps):
        name = "saved.ply" if saving[0] == "PLY" else "saved.txt"
        command = ["CloudCompare", "-SILENT", "-AUTO_SAVE", "OFF", "-O", "edit.ply", *steps, "-C_EXPORT_FMT", *saving]
        environment = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "QT_QPA_PLATFORM": "offscreen"}
        subprocess.run([*command, "-SAVE_CLOUDS", "FILE", name], cwd=tmp_path, env=environment, check=True, timeout=120)
        return read_cloud(tmp_path / name)

    saved = through_cloudcompare()
    assert saved.meta == cloud.meta and edited_labels(saved) == () and saved.scalars.keys() == cloud.scalars.keys()
    for name in ("label", "instance", "colour", "view_colours", "visible"):
        np.testing.assert_array_equal(getattr(saved, name), getattr(cloud, name))
    edited = through_cloudcompare("-SF_OP", "0", "add", "1")
    assert edited.meta == cloud.meta and edited_labels(edited) == ("label",)
    np.testing.assert_array_equal(edited.label, cloud.label + 1)
