"""The examples in the docs run, and their links resolve."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import pytest

from mlp.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_examples(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if extract_examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    shutil.copytree(ROOT / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "example"}
    for language, code in extract_examples(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), namespace)
            continue
        for line in code.replace("\\\n", " ").splitlines():
            arguments = shlex.split(line, comments=True)
            if arguments[:1] == ["mlp"]:
                fast_arguments = ["--epochs", "2", "--ensemble-size", "2"] * (
                    arguments[1] in ("train", "cv")
                )
                assert not main(arguments[1:] + fast_arguments), line
            for script in (argument for argument in arguments if argument.startswith("scripts/")):
                assert (ROOT / script).exists(), line


def test_notebook_runs_and_its_outputs_match_its_text(tmp_path):
    nbclient, nbformat = pytest.importorskip("nbclient"), pytest.importorskip("nbformat")
    shutil.copytree(ROOT / "data", tmp_path / "data")
    (tmp_path / "docs").mkdir()
    notebook = nbformat.read(ROOT / "docs" / "wine.ipynb", as_version=4)
    assertions = """
assert len(history.epoch) == history.best_epoch() + 21
assert scores["accuracy"] > 0.98 and result.scores["accuracy"].mean() > 0.98
"""
    notebook.cells.append(nbformat.v4.new_code_cell(assertions))
    nbclient.execute(notebook, cwd=tmp_path / "docs")

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert any("Stopped early: 100%" in output.get("text", "") for output in outputs)
    assert not any(output.get("name") == "stderr" for output in outputs)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_api_page_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts" / "manual" / "api_page.py"))
    committed_page = script["PAGE"].read_text(encoding="utf-8")
    assert committed_page == script["page"](), "Run python scripts/manual/api_page.py"
