"""The package's imports respect its layers and form no cycle."""

import ast
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE_DIRECTORY = Path(__file__).parents[1] / "frameclust"
MODULE_PATHS = [path.relative_to(PACKAGE_DIRECTORY).as_posix() for path in sorted(PACKAGE_DIRECTORY.rglob("*.py"))]

# Lowest first, as in docs/architecture.md. A module may import only from its own layer and from lower ones.
LAYERS = [
    "support",
    "data",
    "engine",
    "metrics",
    "frames reductions",
    "indices",
    "reports",
    "execution",
    "gate clustering",
    "plots",
    "delivery",
    "api",
    "__init__ __main__ sklearn dask",
]
LAYER_INDICES = {name: index for index, names in enumerate(LAYERS) for name in names.split()}

# For each restricted library, the path prefixes of the modules that may import it.
ALLOWED_IMPORTERS = {
    "polars": ("frames", "execution", "gate", "delivery", "api", "sklearn", "metrics/numeric"),
    "pyarrow": ("frames", "execution", "gate", "api", "sklearn"),
    "pandas": (
        "frames",
        "execution/dask",
        "api",
        "sklearn",
        "data/scalars",
        "support/names",
        "metrics/custom",
        "metrics/numeric",
        "metrics/format_1",
        "clustering/null_reference",
    ),
    "numba": ("engine/kernels",),
    "llvmlite": ("engine/kernels",),
    "dask": ("dask", "execution/dask", "api/dask"),
    "matplotlib": ("plots",),
    "sqlglot": ("delivery",),
    "sklearn": ("sklearn",),
}


def find_imported_names(path, package_directory=PACKAGE_DIRECTORY):
    """Yield the absolute dotted name of every import in `path`, including function-level, lazy and type-only ones."""
    containing_package = ".".join(path.parent.relative_to(package_directory.parent).parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module_name = resolve_name("." * node.level + (node.module or ""), containing_package)
            yield from (f"{module_name}.{alias.name}" for alias in node.names)


def build_import_graph(package_directory):
    """Map the name of each module in `package_directory` to the names of the modules there that it imports."""
    paths_by_module = {}
    for path in package_directory.rglob("*.py"):
        parts = path.relative_to(package_directory.parent).with_suffix("").parts
        paths_by_module[".".join(parts).removesuffix(".__init__")] = path

    graph = {}
    for module_name, path in sorted(paths_by_module.items()):
        # `from a import b` imports the module `a.b` if that exists, and otherwise an attribute of the module `a`.
        imported_modules = {
            name if name in paths_by_module else name.rpartition(".")[0]
            for name in find_imported_names(path, package_directory)
        }
        graph[module_name] = sorted(imported_modules & paths_by_module.keys())
    return graph


def find_import_cycle(package_directory):
    """Return the module names along one import cycle in `package_directory`, or an empty list if there is none."""
    try:
        TopologicalSorter(build_import_graph(package_directory)).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []


@pytest.mark.parametrize("module_path", MODULE_PATHS)
def test_module_imports_respect_layers(module_path):
    top_level_name = module_path.removesuffix(".py").split("/")[0]
    for imported_name in find_imported_names(PACKAGE_DIRECTORY / module_path):
        library, *submodules = imported_name.split(".")
        if library in ALLOWED_IMPORTERS:
            assert module_path.startswith(ALLOWED_IMPORTERS[library]), f"{library} is not allowed in this module"
        if submodules[:2] == ["engine", "kernels"]:
            assert top_level_name == "engine", "only the engine may import kernels"
        if library == "frameclust" and submodules:
            assert LAYER_INDICES[submodules[0]] <= LAYER_INDICES[top_level_name], (
                f"{imported_name} is in a higher layer"
            )


def test_import_graph_has_no_cycle():
    cycle = find_import_cycle(PACKAGE_DIRECTORY)
    assert not cycle, " imports ".join(cycle)


@pytest.mark.parametrize(
    "source_code",
    [
        "import example.first",
        "from example import first",
        "from .first import value",
        "lazy from example.first import value",
        "def load():\n    from example.first import value",
        "if TYPE_CHECKING:\n    from example.first import value",
    ],
)
def test_cycle_detection_covers_every_import_form(tmp_path, source_code):
    package_directory = tmp_path / "example"
    package_directory.mkdir()
    (package_directory / "first.py").write_text("from example.second import value")
    (package_directory / "second.py").write_text(source_code)
    assert set(find_import_cycle(package_directory)) == {"example.first", "example.second"}


def test_package_has_at_most_17_top_level_modules():
    modules = [path for path in PACKAGE_DIRECTORY.glob("*.py") if path.stem != "__init__"]
    subpackages = list(PACKAGE_DIRECTORY.glob("*/__init__.py"))
    assert len(modules) + len(subpackages) <= 17
