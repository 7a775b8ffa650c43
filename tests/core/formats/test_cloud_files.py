import struct

import lzf
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from plyfile import PlyData, PlyElement

from phytoscan.core.cloud import Cloud
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud, write_mesh
from phytoscan.core.geometry import unit


def random_cloud(count=50, views=15, seed=0):
    rng = np.random.default_rng(seed)
    return Cloud(
        xyz=rng.normal(size=(count, 3)) * 100,
        normals=unit(rng.normal(size=(count, 3))),
        colour=rng.integers(0, 256, (count, 3)),
        view_colours=rng.integers(0, 256, (count, views, 3)),
        visible=rng.random((count, views)) < 0.5,
        label=rng.integers(-1, 4, count),
        instance=rng.integers(0, 9, count),
        confidence=rng.random(count),
        scalars={"curvature": rng.random(count)},
        meta={"plant": "é end_header\n" * 60, "voxel": 0.5},
    )


@pytest.mark.parametrize("suffix", [".ply", ".PLY", ".npz", ".txt", ".csv", ".tsv"])
@pytest.mark.parametrize(("count", "views"), [(0, 2), (1, 1), (9000, 3), (5, 120)])
def test_a_cloud_comes_back_exactly(tmp_path, suffix, count, views):
    cloud = random_cloud(count, views)
    write_cloud(tmp_path / f"a{suffix}", cloud)
    back = read_cloud(tmp_path / f"a{suffix}")
    assert back.arrays().keys() == cloud.arrays().keys()
    for name, array in cloud.arrays().items():
        np.testing.assert_array_equal(getattr(back, name), array, name)
    if count:
        np.testing.assert_array_equal(back.scalars["curvature"], cloud.scalars["curvature"])
    assert back.meta == (cloud.meta if suffix.lower() in (".ply", ".npz") else {})


def test_other_programs_open_our_ply(tmp_path):
    import open3d

    cloud = random_cloud()
    write_cloud(tmp_path / "a.ply", cloud)
    vertices = PlyData.read(tmp_path / "a.ply")["vertex"]
    assert vertices["x"].dtype == np.float32
    np.testing.assert_array_equal(vertices["blue_14"], cloud.view_colours[:, 14, 2])
    np.testing.assert_array_equal(vertices["label"], cloud.label)
    opened = open3d.io.read_point_cloud(str(tmp_path / "a.ply"))
    np.testing.assert_array_equal(opened.normals, cloud.normals)
    np.testing.assert_allclose(np.asarray(opened.colors) * 255, cloud.colour)
    assert cloud.channels().shape == (50, 48)


def test_a_mesh_keeps_its_faces(tmp_path):
    write_mesh(tmp_path / "a.ply", np.eye(4, 3), np.array([[0, 1, 2], [1, 2, 3]]))
    assert np.vstack(PlyData.read(tmp_path / "a.ply")["face"]["vertex_indices"]).tolist() == [[0, 1, 2], [1, 2, 3]]
    assert len(read_cloud(tmp_path / "a.ply")) == 4


def write_labels(path, labels, **options):
    rows = [(index, 2.5, 3, label) for index, label in enumerate(labels)]
    vertices = np.array(rows, [("x", "f8"), ("y", "f4"), ("z", "i2"), ("scalar_label", "f4")])
    PlyData([PlyElement.describe(vertices, "vertex")], **options).write(path)


@pytest.mark.parametrize("options", [{"text": True}, {"byte_order": ">"}, {"byte_order": "<"}])
def test_float_labels_are_classes(tmp_path, options):
    write_labels(tmp_path / "a.ply", [1.0, np.nan], **options)
    cloud = read_cloud(tmp_path / "a.ply")
    assert cloud.label.tolist() == [1, -1]
    assert cloud.xyz.tolist() == [[0, 2.5, 3], [1, 2.5, 3]]
    write_labels(tmp_path / "a.ply", [1.0, 1.5], **options)
    with pytest.raises(InputError, match=r"a\.ply.*1\.5 of point 2"):
        read_cloud(tmp_path / "a.ply")


@given(
    separator=st.sampled_from([",", ", ", ";", "\t", " ", "   "]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    header=st.sampled_from([None, "//X Y Z R G B scalar_label", "x y z red green blue Label", "# x y z r g b class"]),
    title=st.sampled_from(["", "\ufeff", "Plant 7, day 3\n\n", "D:\\scans\\a.txt\n"]),
    extras=st.sets(st.sampled_from(["count", "comma", "quotes", "gap", "trailing"])),
)
def test_text_as_people_save_it(tmp_path_factory, separator, newline, header, title, extras):
    rows = [["1.5", "-2", "3e1", "10", "20", "30", "1.0"], ["4", "5.25", "6", "40", "50", "60", "nan"]]
    if "comma" in extras and "," not in separator:
        rows = [[cell.replace(".", ",") for cell in row] for row in rows]
    if "quotes" in extras:
        rows = [[f'"{cell}"' for cell in row] for row in rows]
    lines = [separator.join(row) + separator * ("trailing" in extras) for row in rows]
    lines[1:1] = ["", separator * 6] * ("gap" in extras)
    lines[:0] = [separator.join(header.split()).replace(f"#{separator}", "# ")] if header else []
    lines.insert(bool(header), "2" * ("count" in extras))
    path = tmp_path_factory.mktemp("text") / "a.txt"
    path.write_text(title + "\n".join(lines), encoding="utf-8", newline=newline)
    cloud = read_cloud(path)
    assert cloud.xyz.tolist() == [[1.5, -2, 30], [4, 5.25, 6]]
    assert cloud.colour.tolist() == [[10, 20, 30], [40, 50, 60]]
    assert cloud.label.tolist() == [1, -1]


def test_tomatowur_columns_are_taken_by_name(tmp_path):
    (tmp_path / "a.csv").write_text(",x,y,z,blue,green,red,nx,ny,nz,note\n0,0.1,0.2,0.3,1,2,3,0,0,1,leaf\n")
    cloud = read_cloud(tmp_path / "a.csv", units="m")
    np.testing.assert_allclose(cloud.xyz, [[100, 200, 300]])
    assert (cloud.colour.tolist(), cloud.normals.tolist(), cloud.scalars) == ([[3, 2, 1]], [[0, 0, 1]], {})


@pytest.mark.parametrize(
    ("row", "arrays"),
    [
        ("1 2 3 2", {"label"}),
        ("1 2 3 0.25", set()),
        ("1 2 3 0 0.6 0.8", {"normals"}),
        ("1 2 3 0.1 0.2 0.3", {"colour"}),
        ("1 2 3 9 8 7 2 0 0.6 0.8", {"colour", "label", "normals"}),
        ("1 2 3" + " 7" * 45, {"view_colours"}),
    ],
)
def test_columns_without_a_header_are_told_by_their_values(tmp_path, row, arrays):
    (tmp_path / "a.xyz").write_text(row)
    assert read_cloud(tmp_path / "a.xyz").arrays().keys() == {"xyz", *arrays}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3\n4 five 6\n", "line 2: 'five'"),
        ("1 2 x\n4 5 6\n", "line 1"),
        ("#DIV/0!,2,3,1\n4,5,6,1\n", "line 1: '#DIV"),
        ("x,y,z\n1,2,3\n#N/A,5,6\n", "point 2"),
        (",2,3\n4,5,6\n", "line 1 is not a row"),
        ("n/a 2 3\n4 5 6\n", "line 1 is not a row"),
        ("1 2 3\n4 5\n", "line 2 has 2 columns"),
        ("3\n1 2 3\n", "count line says 3"),
        ("x y z label\n1 2 3 1.5\n", "1.5"),
        ("1 2 3\nnan 5 6\n", "point 2"),
        ("", "no rows"),
    ],
)
def test_bad_text_names_the_file_and_cause(tmp_path, text, cause):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(InputError, match=f"a.txt.*{cause}"):
        read_cloud(tmp_path / "a.txt")


def pcd_bytes(encoding):
    points = np.array([(1, 2, 3, 0xFF0A141E), (np.nan, 0, 0, 0), (4, 5, 6, 0x28323C)], "<f4,<f4,<f4,<u4")
    head = f"# .PCD\nFIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nWIDTH 3\nHEIGHT 1\nPOINTS 3\nDATA {encoding}\n"
    packed = lzf.compress(b"".join(points[name].tobytes() for name in points.dtype.names), 100)
    bodies = {
        "ascii": "\n".join(" ".join(map(str, point)) for point in points.tolist()).encode(),
        "binary": points.tobytes(),
        "binary_compressed": struct.pack("<II", len(packed), points.nbytes) + packed,
    }
    return head.encode() + bodies[encoding]


@pytest.mark.parametrize("encoding", ["ascii", "binary", "binary_compressed"])
def test_pcd_with_packed_colours_and_a_hole(tmp_path, encoding):
    (tmp_path / "a.pcd").write_bytes(pcd_bytes(encoding))
    cloud = read_cloud(tmp_path / "a.pcd")
    assert cloud.xyz.tolist() == [[1, 2, 3], [4, 5, 6]]
    assert cloud.colour.tolist() == [[10, 20, 30], [40, 50, 60]]


@pytest.mark.parametrize("suffix", [".ply", ".npz", ".pcd", ".txt"])
def test_damaged_files_give_a_cloud_or_a_message(tmp_path, suffix):
    path, rng = tmp_path / f"a{suffix}", np.random.default_rng(0)
    if suffix == ".pcd":
        path.write_bytes(pcd_bytes("binary_compressed"))
    else:
        write_cloud(path, Cloud(np.eye(3), label=[0, 1, 2]))
    whole, messages = path.read_bytes(), []
    for trial in range(300):
        damaged = bytearray(whole[: rng.integers(1, len(whole))] if trial % 3 == 0 else whole)
        damaged[rng.integers(len(damaged))] = rng.integers(256)
        path.write_bytes(damaged)
        try:
            read_cloud(path)
        except InputError as error:
            messages.append(str(error))
    assert len(messages) > 50
    assert all(str(path) in message for message in messages)


def test_pickles_newer_formats_and_absurd_counts_are_refused(tmp_path):
    np.savez(tmp_path / "pickled.npz", xyz=np.array([{}], object))
    np.savez(tmp_path / "newer.npz", xyz=np.eye(3), format=2)
    (tmp_path / "huge.ply").write_text(
        "ply\nformat ascii 1.0\nelement vertex 9999999999\nproperty float x\nend_header\n"
    )
    for name, cause in [("pickled.npz", "pickle"), ("newer.npz", "format 2"), ("huge.ply", "limit")]:
        with pytest.raises(InputError, match=cause):
            read_cloud(tmp_path / name)


@pytest.mark.parametrize("up", ["x", "y", "z", "-x", "-y", "-z"])
def test_the_up_axis_becomes_z_without_a_mirror(tmp_path, cli, up):
    write_cloud(tmp_path / "a.npz", Cloud(np.eye(3), normals=np.eye(3)))
    assert cli("convert", tmp_path / "a.npz", tmp_path / "b.ply", "--units", "cm", "--up", up).code == 0
    cloud = read_cloud(tmp_path / "b.ply")
    assert cloud.xyz["xyz".index(up[-1])].tolist() == [0, 0, -10 if "-" in up else 10]
    assert np.linalg.det(cloud.normals) == 1
    np.testing.assert_array_equal(cloud.normals * 10, cloud.xyz)


def test_a_failed_convert_leaves_one_line_and_no_file(tmp_path, cli):
    write_cloud(tmp_path / "a.ply", random_cloud())
    (tmp_path / "a.ply").write_bytes((tmp_path / "a.ply").read_bytes()[:-10])
    for name, cause in [("a.ply", "truncated"), ("absent.ply", "No such file")]:
        outcome = cli("convert", tmp_path / name, tmp_path / "b.npz")
        assert (outcome.code, outcome.err.count("\n")) == (1, 1)
        assert name in outcome.err and cause in outcome.err
    assert [path.name for path in tmp_path.iterdir()] == ["a.ply"]


def test_real_files_open_as_open3d_reads_them(real_data):
    import open3d

    files = [*real_data("cloud-formats").glob("*.p*"), real_data("bunny-scans") / "bun000.ply"]
    assert len(files) == 6
    for path in files:
        ours, theirs = read_cloud(path), open3d.io.read_point_cloud(str(path))
        np.testing.assert_allclose(ours.xyz, theirs.points, rtol=1e-6)
        if theirs.has_colors():
            np.testing.assert_allclose(ours.colour, np.asarray(theirs.colors) * 255)
    maize = read_cloud(real_data("cloud-formats") / "cloudcompare_scalar_maize.ply")
    assert np.bincount(maize.label).tolist() == [0, 3176, 599]
