"""Clouds as a batch's input: which are found, whose labels count, and what kind of plant they are taken for."""

from dataclasses import replace

import numpy as np
import pytest

from phytoscan.app.batch import labelling
from phytoscan.app.batch.run_scans import run
from phytoscan.app.batch.sources import find_scans
from phytoscan.core.cloud import Cloud
from phytoscan.core.crops import PANICLE_CLASSES, SHOOT_CLASSES
from phytoscan.core.formats.clouds.dispatch import read_cloud, write_cloud
from tests.app.batch_captures import rows
from tests.traits.tracking.growing_plants import grown

PLANT = grown(0)


@pytest.fixture
def perfect_model(monkeypatch):
    """Stands in for the networks: it knows the classes of `PLANT`, and says the form that is put in the list."""
    form = ["broadleaf"]

    def segment(cloud, model, **options):
        if model.classes == PANICLE_CLASSES:
            return replace(cloud, label=(PLANT.label == 2).astype(int), meta={"classes": list(PANICLE_CLASSES)})
        meta = {"classes": list(SHOOT_CLASSES), "form": form[0]}
        return replace(cloud, label=PLANT.label, blade=PLANT.blade, meta=meta)

    monkeypatch.setattr(labelling, "segment", segment)
    return form


def test_notes_and_tables_beside_the_clouds_are_no_scans(tmp_path):
    for name in ("a.txt", "deep/b.PLY", "c.csv"):
        write_cloud(tmp_path / name, PLANT)
    (tmp_path / "README.txt").write_text("Scanned in May.\nSee the index.\nAsk before use.\n")
    (tmp_path / "index.csv").write_text("file,day,dose\na.txt,1,2\nc.csv,1,3\n")
    assert [path.name for path in find_scans([tmp_path], tmp_path / "out")] == ["a.txt", "c.csv", "b.PLY"]


@pytest.mark.parametrize(("column", "model"), [("label", None), ("blade", "plant")])
def test_a_bare_column_counts_as_classes_only_if_it_is(tmp_path, perfect_model, column, model):
    """With three leaves, the blades' numbers run from 0 to 3, as the classes do."""
    np.savetxt(tmp_path / "a.txt", np.column_stack([PLANT.xyz, getattr(PLANT, column)]), "%.3f")
    (result,) = run(tmp_path / "a.txt", tmp_path / "out").results
    assert result.made_with["model"] == model and result.headline["height"][0] == pytest.approx(70, abs=1)
    assert ("relabelled" in result.headline["height"][2]) == bool(model)


def test_each_cloud_has_the_units_and_axis_of_its_row(tmp_path):
    write_cloud(tmp_path / "a.ply", replace(PLANT, xyz=PLANT.xyz[:, [1, 2, 0]] / 10))
    write_cloud(tmp_path / "b.ply", replace(PLANT, xyz=PLANT.xyz / 1000))
    (tmp_path / "design.csv").write_text("file,units,up,status\na.ply,cm,y,sick\nb.ply,,,well\n")
    batch = run(None, tmp_path / "out", design=tmp_path / "design.csv", units="m", jobs=1)
    assert [result.headline["height"][0] for result in batch.results] == pytest.approx([70, 70], abs=1)
    assert [row["design_status"] for row in rows(tmp_path / "out/status.csv")] == ["sick", "well"]


@pytest.mark.parametrize(
    ("form", "kind", "measured_as", "is_contradicted"),
    [
        ("grass", None, "plant", False),
        ("panicle", None, "rice", False),
        ("grass", "maize", "maize", False),
        ("grass", "tomato", "tomato", True),
        ("broadleaf", "rice", "rice", True),
    ],
)
def test_the_form_is_recorded_and_a_contradicted_kind_flagged(
    tmp_path, perfect_model, form, kind, measured_as, is_contradicted
):
    perfect_model[0] = form
    write_cloud(tmp_path / "a.ply", Cloud(PLANT.xyz))
    (result,) = run(tmp_path / "a.ply", tmp_path / "out", kind=kind).results
    (row,) = rows(tmp_path / "out/status.csv")
    assert (row["form"], result.made_with["kind"], "wrong_kind" in row["message"]) == (
        form,
        measured_as,
        is_contradicted,
    )
    assert read_cloud(tmp_path / "out" / row["folder"] / "cloud.ply").meta["form"] == form


def test_a_cloud_that_changes_anywhere_is_measured_again_and_a_damaged_one_fails_alone(tmp_path):
    write_cloud(tmp_path / "in/a.ply", PLANT)
    (tmp_path / "in/b.ply").write_bytes((tmp_path / "in/a.ply").read_bytes()[:2000])
    good, damaged = run(tmp_path / "in", tmp_path / "out", jobs=1).results
    assert good.is_measured and "b.ply" in damaged.failure and "truncated" in damaged.failure
    (tmp_path / "in/b.ply").unlink()
    xyz = PLANT.xyz.copy()
    xyz[len(xyz) // 2] += 0.01
    write_cloud(tmp_path / "in/a.ply", replace(PLANT, xyz=xyz))
    assert [run(tmp_path / "in", tmp_path / "out").processed for _ in range(2)] == [1, 0]
    assert np.array_equal(read_cloud(tmp_path / "out/plants" / good.key / "cloud.ply").xyz, xyz)
