"""The manual: its examples run, its commands and keys exist, and its links lead somewhere."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer

from phytoscan.acquisition import rig_file
from phytoscan.app.cli import app
from phytoscan.app.learning.dataset_file import DatasetFile
from phytoscan.app.learning.study import StudyFile
from phytoscan.core.settings import Settings, validate
from phytoscan.segmentation import preset

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), *sorted(ROOT.glob("firmware/*.md"))]
RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


def blocks(page, language):
    return re.findall(
        rf"^```{language}(?: run)?\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def examples(page):
    return re.findall(r"^```(sh|python) run\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for language, code in examples(page):
        done = subprocess.run([*RUNNERS[language], code], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{code}\n{done.stdout}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_have_the_options_shown(page):
    for line in re.findall(r"^phytoscan ([a-z].*)", "".join(blocks(page, "sh")), re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line, comments=True)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context(line, words)


def test_settings_files_are_valid():
    def shown(name):
        return [tomllib.loads(text) for text in blocks(ROOT / "docs" / name, "toml")]

    (dataset,), (public, recipe), (study,) = shown("datasets.md"), shown("training.md"), shown("studies.md")
    assert validate(DatasetFile, dataset, "datasets.md").units == "m"
    assert validate(DatasetFile, public, "training.md").up == "y"
    assert recipe.pop("model") == "plant" and preset("unet-fine-tuning", **recipe).steps == recipe["steps"]
    assert len(validate(StudyFile, study, "studies.md").method) == 3


def test_every_rig_key_is_explained(tmp_path):
    """The commented rig files are the reference for real devices, so their commented lines must be valid too."""
    explained = (ROOT / "docs/scanning.md").read_text(encoding="utf-8")
    for file in ROOT.glob("acquisition/data/*.toml"):
        text = file.read_text(encoding="utf-8")
        (tmp_path / file.name).write_text(re.sub(r"^# (?=\w+ = |\[)", "", text, flags=re.MULTILINE))
        rig_file.read_rig_file(tmp_path / file.name)
        explained += text
    tables = [table for table in vars(rig_file).values() if isinstance(table, type) and issubclass(table, Settings)]
    assert {key for table in tables for key in table.model_fields} <= set(re.findall(r"\w+", explained))


def test_the_index_lists_every_page():
    listed = re.findall(r"\]\(([\w-]+\.md)\)", (ROOT / "docs/index.md").read_text(encoding="utf-8"))
    assert {page.name for page in ROOT.glob("docs/*.md")} == {*listed, "index.md"}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert not broken


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(encoding="utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
