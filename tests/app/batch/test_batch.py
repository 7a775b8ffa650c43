import json
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import psutil
import pytest

from phytoscan.app.batch import plant as pipeline
from phytoscan.app.batch.plan import Planner
from phytoscan.app.batch.run_scans import run
from phytoscan.app.batch.runner import open_runner
from phytoscan.app.capturing.scan import scan
from phytoscan.app.learning.segment import load_model, save_model
from phytoscan.app.workers import WorkerLostError, Workers
from phytoscan.core.errors import InputError
from phytoscan.core.formats.clouds.dispatch import read_cloud
from tests.app.batch_captures import edit_manifest, five_plants, make_capture, rows, tables

MEASURED = ("ok", "flagged")


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    """The five plants, and the folder that one uninterrupted run in this process makes of them."""
    folder = tmp_path_factory.mktemp("batch")
    five_plants(folder / "captures")
    run(folder / "captures", folder / "out", jobs=1)
    return folder


def test_bad_plants_get_a_row_and_the_rest_go_on(unbroken, cli):
    outcome = cli("run", *sorted(unbroken.glob("captures/p*")), "-o", unbroken / "out")
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert "4 of 5 scans are up to date" in outcome.out
    status = {row["plant"]: row for row in rows(unbroken / "out/status.csv")}
    assert list(status) == ["p0", "p1", "p2", "p3", "p4"]
    assert [status[plant]["status"] for plant in ("p2", "p4")] == ["empty", "failed"]
    assert "cam_03.png" in status["p4"]["message"]
    heights = {r["plant"]: float(r["value"]) for r in rows(unbroken / "out/traits.csv") if r["trait"] == "height"}
    assert list(heights) == ["p0", "p1", "p3"]
    assert all(150 < height < 400 for height in heights.values())
    cloud = read_cloud(unbroken / "out" / status["p0"]["folder"] / "cloud.ply")
    assert cloud.channels().shape[1] == 48 and cloud.label.max() == 3 and cloud.instance.max() > 1


def test_a_rerun_does_only_what_is_outdated(tmp_path, monkeypatch):
    capture, out, carved = make_capture(tmp_path / "day/a", "a").folder, tmp_path / "out", []
    reconstruct = pipeline.reconstruct
    monkeypatch.setattr(pipeline, "reconstruct", lambda *a, **k: carved.append(1) or reconstruct(*a, **k))

    def work(**options):
        carved.clear()
        batch = run(capture, out, **options)
        assert [row["status"] in MEASURED for row in rows(out / "status.csv")] == [True]
        return batch.processed, len(carved)

    assert work() == (1, 1)
    assert work() == (0, 0)
    first = tables(out)
    save_model(
        tmp_path / "mine.safetensors",
        replace(load_model("plant"), record=load_model("plant").record | {"note": "mine"}),
    )
    assert work(model=tmp_path / "mine.safetensors") == (1, 0)
    assert tables(out) == first
    assert work(soil=10) == (1, 0)
    assert tables(out) != first
    assert work(voxel=5) == (1, 1)
    edit_manifest(capture, lambda manifest: manifest["calibration"]["cameras"][0]["distortion"].__setitem__(0, 0.001))
    assert work(voxel=5) == (1, 1)
    capture = (tmp_path / "day").rename(tmp_path / "archive") / "a"
    assert work(voxel=5) == (0, 0)
    next(out.glob("plants/*/cloud.ply")).unlink()
    assert work(voxel=5) == (1, 1)
    record = json.loads(next(out.glob("plants/*/result.json")).read_text())
    assert record["made_with"]["voxel"] == 5 and record["made_with"]["phytoscan"]


def test_a_repaired_capture_replaces_its_failure(tmp_path):
    manifest = make_capture(tmp_path / "in/x", "plant x").folder / "capture.json"
    manifest.rename(tmp_path / "kept")
    assert [(r.plant, r.status) for r in run(tmp_path / "in", tmp_path / "out").results] == [("x", "failed")]
    (tmp_path / "kept").rename(manifest)
    assert not run(tmp_path / "in", tmp_path / "out").failed
    assert [row["plant"] for row in rows(tmp_path / "out/status.csv")] == ["plant x"]


def test_a_pot_with_only_a_stick_is_empty(tmp_path):
    result = run(make_capture(tmp_path / "a", "a", 1, bare=True).folder, tmp_path / "out").results[0]
    assert (result.status, result.points > 500) == ("empty", True)
    assert not rows(tmp_path / "out/traits.csv")


def test_days_add_up_and_other_settings_are_flagged(tmp_path):
    days = [make_capture(tmp_path / f"d{day}/a", "a", day, f"2026-05-0{day + 1}T09:00").folder for day in (0, 1)]
    for day in days:
        run(day, tmp_path / "out")
    heights = [row["time"][:10] for row in rows(tmp_path / "out/traits.csv") if row["trait"] == "height"]
    assert heights == ["2026-05-01", "2026-05-02"]
    assert 'href="growth.html"' in (tmp_path / "out/report.html").read_text()
    run(days[1], tmp_path / "out", voxel=5)
    assert ["outdated" in row["message"] for row in rows(tmp_path / "out/status.csv")] == [True, False]


def test_plant_ids_stay_text(tmp_path):
    ids = ["=1+1", "../x", "<b>", "007"]
    for index, plant in enumerate(ids):
        make_capture(tmp_path / f"in/{index}", plant)
    out = tmp_path / "deep/out"
    run(tmp_path / "in", out, jobs=1)
    for table in ("status.csv", "traits.csv"):
        assert {row["plant"] for row in rows(out / table)} == {"'=1+1", "../x", "<b>", "007"}
    assert {path.name for path in [*tmp_path.iterdir(), *out.parent.iterdir()]} == {"in", "deep", "out"}
    assert len(list(out.glob("plants/*/report.html"))) == 4
    assert "&lt;b&gt;" in (out / "report.html").read_text()


def test_both_rigs_in_one_run(tmp_path, cli):
    scan("turntable-sim", "rice", tmp_path / "in/rice", settings={"scan": {"stops": 4}, "simulation": {"scale": 0.5}})
    make_capture(tmp_path / "in/tomato", "tomato")
    options = ["--strict", "--no-refine", "--sigma", 0.4, "--set", "decoding.contrast=0.05", "--jobs", 1]
    assert cli("run", tmp_path / "in", *options, "-o", tmp_path / "out").code == 0
    rice, tomato = (
        json.loads(path.read_text())["made_with"] for path in sorted(tmp_path.glob("out/plants/*/result.json"))
    )
    assert (rice["kind"], rice["sigma"], rice["decoding"]["contrast"], "strict" in rice) == ("rice", 0.4, 0.05, False)
    assert (tomato["kind"], tomato["strict"], "sigma" in tomato) == ("plant", True, False)
    traits = {(row["plant"], row["trait"]) for row in rows(tmp_path / "out/traits.csv") if row["value"]}
    assert {("rice", "panicle_length"), ("tomato", "leaf_count")} <= traits


def test_bad_settings_and_a_busy_folder_are_refused_once(unbroken, tmp_path):
    with pytest.raises(InputError, match="classes"):
        run(unbroken / "captures", tmp_path / "out", model="rice", kind="tomato")
    with pytest.raises(InputError, match="no such capture"):
        run(tmp_path / "absent", tmp_path / "out")
    assert not (tmp_path / "out").exists()
    with open_runner(Planner(tmp_path)), pytest.raises(InputError, match="another phytoscan run"):
        run(unbroken / "captures", tmp_path)


def test_watching_takes_up_new_and_half_copied_captures(tmp_path):
    stop, status = threading.Event(), tmp_path / "out/status.csv"
    late = make_capture(tmp_path / "late", "b")
    with ThreadPoolExecutor(1) as pool:
        try:
            batch = pool.submit(run, tmp_path / "in", tmp_path / "out", jobs=1, watch=stop)
            wait_for(status.exists)
            make_capture(tmp_path / "in/a", "a")
            shutil.copytree(late.folder, tmp_path / "in/b", ignore=shutil.ignore_patterns("*cam_07*"))
            wait_for(lambda: [row["status"] in MEASURED for row in rows(status)] == [True, False])
            shutil.copytree(late.folder, tmp_path / "in/b", dirs_exist_ok=True)
            wait_for(lambda: [row["status"] in MEASURED for row in rows(status)] == [True, True])
        finally:
            stop.set()
    assert [result.plant for result in batch.result().results] == ["a", "b"]


def test_kills_at_random_moments_then_a_rerun_give_the_same_tables(unbroken, tmp_path):
    command = [sys.executable, "-m", "phytoscan.app", "run", unbroken / "captures", "-o", tmp_path, "--jobs", "2"]
    rng, killed = np.random.default_rng(0), 0

    def files():
        return {(path, path.stat().st_mtime_ns) for path in tmp_path.glob("plants/*/[!.]*.*")}

    for _ in range(4):
        # Counting files, not seconds, puts the kill in mid-work on a machine of any speed.
        before, more = files(), rng.integers(1, 9)
        process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(lambda: process.poll() is not None or len(files() - before) >= more)  # noqa: B023
        if process.poll() is None:
            workers = process.children()
            process.kill()
            killed += process.wait() == -9
            wait_for(lambda: not any(w.is_running() and w.status() != "zombie" for w in workers))  # noqa: B023
    assert killed >= 2
    assert subprocess.run(command, capture_output=True).returncode == 1
    assert tables(tmp_path) == tables(unbroken / "out")
    assert not list(tmp_path.rglob(".partial-*"))


def test_a_dask_cluster_that_loses_a_worker_gives_the_local_tables(unbroken, tmp_path):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None, "silence_logs": 50}
    with distributed.LocalCluster(n_workers=0, **options) as cluster, ThreadPoolExecutor(1) as pool:
        command = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address, "--no-nanny"]
        command += ["--nthreads", "1", "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        workers = [subprocess.Popen(command, stderr=subprocess.DEVNULL) for _ in range(2)]
        try:
            cluster.wait_for_workers(2, timeout=120)
            batch = pool.submit(run, unbroken / "captures", tmp_path, scheduler=cluster.scheduler_address)
            wait_for(lambda: batch.done() or len(list(tmp_path.glob("plants/*"))) >= 2)
            assert not batch.done()
            workers[0].kill()
            assert batch.result(timeout=300).processed == 5
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert tables(tmp_path) == tables(unbroken / "out")


def test_a_job_that_kills_its_process_fails_alone_and_threads_are_shared(monkeypatch):
    monkeypatch.setenv("PHYTOSCAN_THREADS", "4")
    with Workers(jobs=2) as workers:
        results = dict(workers.map(lambda n: os._exit(1) if n == 1 else os.environ["PHYTOSCAN_THREADS"], range(4)))
    assert isinstance(results.pop(1), WorkerLostError)
    assert results == {0: "2", 2: "2", 3: "2"}
