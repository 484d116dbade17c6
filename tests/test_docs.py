"""The examples of the README and the manual run, page by page, and their links lead somewhere."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tabero_lake import Lake, write_sample

CHECKOUT = Path(__file__).parents[1]
MANUAL = sorted((CHECKOUT / "docs").glob("*.md"))
PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *MANUAL]
EXAMPLE = re.compile(r"(<!-- not run -->\n)?^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def examples(page):
    return [(language, code) for skipped, language, code in EXAMPLE.findall(page.read_text()) if not skipped]


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    """The default sample, with smaller pictures, and a lake that holds it as "soft"."""
    folder = tmp_path_factory.mktemp("docs")
    write_sample(folder / "recordings", image_size=64, workers=1)
    Lake(folder / "root", workers=1).ingest(folder / "recordings", "soft")
    return folder


@pytest.mark.filterwarnings("ignore::tabero_lake.LakeWarning")
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[pytest.mark.slow] * (page.name != "README.md"))
        for page in PAGES
        if examples(page)
    ],
)
def test_examples_run(page, sample, tmp_path, monkeypatch, cli):
    root = CHECKOUT if page.name == "README.md" else sample / "root"
    shutil.copytree(root / "lake", tmp_path / "lake")
    shutil.copy(root / "catalog.yaml", tmp_path)
    (tmp_path / "recordings").symlink_to(sample / "recordings")
    monkeypatch.chdir(tmp_path)
    # Starting worker processes for eight demos would only slow the test.
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    namespace = {}
    for language, code in examples(page):
        lines = (
            [shlex.split(line, comments=True) for line in code.replace("\\\n", "").splitlines()]
            if language == "sh"
            else []
        )
        if language == "python":
            exec(compile(code, str(page), "exec"), namespace)
        elif all(words[:1] in ([], ["tabero-lake"]) for words in lines):
            for words in filter(None, lines):
                ran = cli(*words[1:])
                assert ran.exit_code == 0, (words, ran.stdout, ran.stderr)
        else:
            subprocess.run(["bash", "-euc", code], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(
        r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", EXAMPLE.sub("", page.read_text())
    ):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ]


def test_the_sample_lake_is_small_and_intact(tmp_path):
    shutil.copytree(CHECKOUT / "lake", tmp_path / "lake")
    shutil.copy(CHECKOUT / "catalog.yaml", tmp_path)
    assert (
        sum(file.stat().st_size for file in (CHECKOUT / "lake" / "sample").rglob("*") if file.is_file()) < 1e6
    )
    assert Lake(tmp_path, workers=1).verify("sample").problems == ()


def test_the_python_reference_is_written_from_todays_docstrings():
    writer = runpy.run_path(str(CHECKOUT / "scripts" / "write_api_page.py"))
    assert writer["PAGE"].read_text() == writer["page"](), "run scripts/write_api_page.py"


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/([\w-]+\.md)", (CHECKOUT / "README.md").read_text()))
    assert linked == {page.name for page in MANUAL}
