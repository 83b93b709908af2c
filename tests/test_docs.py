"""Every example in the README and the manual runs, its links resolve, and it covers every public name.

`REDRAW=1 pytest tests/test_docs.py` also saves each image from the example that precedes it.
"""

import doctest
import io
import json
import os
import re
import runpy
import shlex
from pathlib import Path

import pytest
from matplotlib import pyplot
from PIL import Image

import frameclust as fc
from frameclust.api.cli import EXIT_FAILED, EXIT_PASSED, main
from frameclust.api.plots import Plots
from frameclust.metrics.registry import METRICS

PROJECT_ROOT = Path(__file__).parents[1]
EXAMPLES_DIRECTORY = PROJECT_ROOT / "docs/examples"
TEXT_BY_PAGE = {
    path.relative_to(PROJECT_ROOT).as_posix(): path.read_text(encoding="utf-8")
    for path in (PROJECT_ROOT / "README.md", *sorted(PROJECT_ROOT.glob("docs/**/*.md")))
}
MANUAL_TEXT = "\n".join(text for page, text in TEXT_BY_PAGE.items() if page != "docs/changelog.md")
IMAGE_PATTERN = r"!\[[^]]*\]\((?P<image>[^)]+)\)"
EXAMPLE_PATTERN = re.compile(rf"```pycon\n(?P<python>.*?)```|```console\n(?P<shell>.*?)```|{IMAGE_PATTERN}", re.DOTALL)
DOCTEST_FLAGS = doctest.NORMALIZE_WHITESPACE | doctest.ELLIPSIS


@pytest.fixture(autouse=True)
def _temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyplot.close("all")  # docstring examples leave their figures open
    yield
    pyplot.close("all")


def run_python_example(source, namespace, page, line_number):
    """Run the doctest `source`, which starts at `line_number` of `page`, and add its variables to `namespace`."""
    test = doctest.DocTestParser().get_doctest(source, namespace, page, page, line_number)
    results = doctest.DocTestRunner(optionflags=DOCTEST_FLAGS).run(test, clear_globs=False)
    assert results.attempted > 0
    assert results.failed == 0
    namespace.update(test.globs)


def run_shell_example(transcript, capsys):
    """Run each `frameclust` command in `transcript`, and compare its output with the lines that follow."""
    for command_and_output in re.split(r"^\$ ", transcript, flags=re.MULTILINE)[1:]:
        command, _, expected_output = command_and_output.partition("\n")
        program, *arguments = shlex.split(command)
        assert program == "frameclust"
        exit_status = main(arguments)
        actual_output = "".join(capsys.readouterr())
        assert exit_status == (EXIT_FAILED if expected_output.startswith("Failed") else EXIT_PASSED)
        assert doctest.OutputChecker().check_output(expected_output, actual_output, DOCTEST_FLAGS), actual_output


def check_and_close_figure(image_path):
    """Assert that exactly one figure is open, save it to `image_path` if `REDRAW` is set, and close it."""
    assert len(pyplot.get_fignums()) == 1, f"exactly one example must draw {image_path.name}"
    if os.environ.get("REDRAW"):
        buffer = io.BytesIO()
        pyplot.savefig(buffer, dpi=90, bbox_inches="tight")
        palette_image = Image.open(buffer).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
        palette_image.save(image_path, optimize=True)
    pyplot.close()


def resolve_link(page, target):
    return ((PROJECT_ROOT / page).parent / target).resolve()


def list_anchors(path):
    """Return the anchor that GitHub and MkDocs generate for each heading of the Markdown file at `path`."""
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [page for page, text in TEXT_BY_PAGE.items() if EXAMPLE_PATTERN.search(text)])
@pytest.mark.usefixtures("all_warnings_filter")
def test_page_examples_produce_the_documented_output(page, capsys):
    text = TEXT_BY_PAGE[page]
    namespace = {}
    for match in EXAMPLE_PATTERN.finditer(text):
        if match["python"]:
            line_number = text.count("\n", 0, match.start()) + 1
            run_python_example(match["python"], namespace, page, line_number)
        elif match["shell"]:
            run_shell_example(match["shell"], capsys)
        else:
            check_and_close_figure(resolve_link(page, match["image"]))


@pytest.mark.parametrize("page", TEXT_BY_PAGE)
def test_every_code_block_is_in_a_tested_format(page):
    blocks = re.findall(r"```(\w*)\n(.*?)```", EXAMPLE_PATTERN.sub("", TEXT_BY_PAGE[page]), re.DOTALL)
    # Commands that create a virtual environment need a package index. `nox -s install` tests installation.
    assert [code for language, code in blocks if language != "text" and " -m venv " not in code] == []


@pytest.mark.parametrize("page", TEXT_BY_PAGE)
def test_relative_links_resolve(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", TEXT_BY_PAGE[page]):
        path = resolve_link(page, target or Path(page).name)
        assert path.exists(), target
        assert not anchor or anchor in list_anchors(path), f"{target}#{anchor}"


def test_documented_benchmarks_exist():
    source = "".join(path.read_text(encoding="utf-8") for path in PROJECT_ROOT.glob("tests/benchmarks/*.py"))
    documented_names = " ".join(re.findall(r"`nox -s bench -- ([\w ]+)`", MANUAL_TEXT)).split()
    assert set(documented_names) - set(re.findall(r"def benchmark_(\w+)", source)) == set()


def test_image_files_match_the_image_links():
    linked_paths = {
        resolve_link(page, target) for page, text in TEXT_BY_PAGE.items() for target in re.findall(IMAGE_PATTERN, text)
    }
    assert linked_paths == set(PROJECT_ROOT.resolve().glob("docs/**/*.png"))


@pytest.mark.parametrize(
    ("script", "expected_output"), [("penguins", "silhouette: 0.274"), ("etl_gate", "published: ['good.parquet']")]
)
def test_example_script_prints_the_expected_output(capsys, script, expected_output):
    runpy.run_path(str(EXAMPLES_DIRECTORY / f"{script}.py"), run_name="__main__")
    assert expected_output in capsys.readouterr().out


def test_example_notebook_assigns_every_row_to_a_segment():
    notebook = json.loads((EXAMPLES_DIRECTORY / "segmentation.ipynb").read_text(encoding="utf-8"))
    namespace = {}
    for cell in notebook["cells"]:
        if cell["cell_type"] == "code":
            exec("".join(cell["source"]), namespace)
    assert namespace["outcomes"].to_numpy().sum() == 4454


def test_reference_lists_every_public_name():
    listed_names = re.findall(r"^::: .*\.(\w+)$", TEXT_BY_PAGE["docs/reference.md"], re.MULTILINE)
    assert set(fc.__all__) - set(listed_names) == set()


def test_manual_mentions_every_public_method():
    classes = fc.Accessor, Plots, fc.Model, fc.Rules, fc.Report
    member_names = [name for cls in classes for name in dir(cls) if not name.startswith("_")]
    code_words = set(re.findall(r"\w+", " ".join(re.findall(r"`+([^`]+)`+", MANUAL_TEXT))))
    assert set(member_names) - code_words == set()


def test_reference_lists_every_metric():
    assert [name for name in METRICS if f"`{name}`" not in TEXT_BY_PAGE["docs/metrics.md"]] == []


def test_reference_lists_every_index_with_its_direction():
    for index in fc.indices().itertuples():
        direction = "higher" if index.best == "max" else "lower"
        row_pattern = rf"^\| `{index.name}` \|.*\| {direction} \|"
        assert re.search(row_pattern, TEXT_BY_PAGE["docs/indices.md"], re.MULTILINE)
