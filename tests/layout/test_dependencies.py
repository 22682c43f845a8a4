"""Dependencies between directories point in one direction."""

import ast
import graphlib
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# A top-level directory may depend only on those before it.
LAYERS = ["include", "wal", "engine", "tools", "bench", "tests"]


@pytest.fixture(scope="module")
def linked_modules(tmp_path_factory):
    """Maps each module's directory to those of the modules that it links, directly or not."""
    script = tmp_path_factory.mktemp("layout") / "print_modules.cmake"
    lines = (ROOT / "CMakeLists.txt").read_text().splitlines()
    calls = [line for line in lines if line.startswith("bitsieve_add_module(")]
    printer = 'macro(bitsieve_add_module)\nmessage("${ARGV}")\nendmacro()'
    script.write_text("\n".join([printer, *calls]))
    output = subprocess.run(["cmake", "-P", script], capture_output=True, text=True, check=True)
    directories, closures = {}, {}
    for directory, *targets in (line.split(";") for line in output.stderr.splitlines()):
        directories["bitsieve_" + Path(directory).name] = directory
        linked = [closures[directories[target]] for target in targets if target in directories]
        closures[directory] = {directory}.union(*linked)
    return closures


def list_included_directories(directory):
    """Yields each C or C++ file under `directory`, with the directory of each project include."""
    for source in (ROOT / directory).rglob("*"):
        if source.suffix in (".c", ".h", ".cpp", ".hpp"):
            for name in re.findall(r'^#include "(.+)"', source.read_text(), re.MULTILINE):
                header = next(
                    base / name
                    for base in (source.parent, ROOT, ROOT / "include", source.parent.parent)
                    if (base / name).exists()
                )
                yield source, header.resolve().parent.relative_to(ROOT).as_posix()


def list_imports(source):
    """Yields the name of each module that `source` imports, in functions and for typing too."""
    for node in ast.walk(ast.parse(source.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_every_engine_directory_is_a_module(linked_modules):
    assert {f"engine/{path.name}" for path in (ROOT / "engine").iterdir()} <= set(linked_modules)


def test_a_module_includes_only_the_modules_that_it_links(linked_modules):
    violations = [
        (source, included)
        for module, linked in linked_modules.items()
        for source, included in list_included_directories(module)
        if included not in linked | {"include/bitsieve"}
    ]
    assert violations == []


@pytest.mark.parametrize("directory", ["include", "tools", "examples"])
def test_interfaces_include_only_the_public_headers(directory):
    violations = [
        (source, included)
        for source, included in list_included_directories(directory)
        if not included.startswith((directory, "include"))
    ]
    assert violations == []


@pytest.mark.parametrize("directory", ["tools", "bench"])
def test_python_imports_no_higher_layer(directory):
    higher_layers = LAYERS[LAYERS.index(directory) + 1 :]
    violations = [
        (source, name)
        for source in (ROOT / directory).rglob("*.py")
        for name in list_imports(source)
        if name.split(".")[0] in higher_layers
    ]
    assert violations == []


def test_the_python_package_has_no_import_cycle():
    package_root = ROOT / "tools/python"
    sources = {
        ".".join(source.relative_to(package_root).with_suffix("").parts): source
        for source in package_root.rglob("*.py")
        if source.name != "__init__.py"
    }
    imports = {name: set(list_imports(source)) & set(sources) for name, source in sources.items()}
    assert any(imports.values())
    graphlib.TopologicalSorter(imports).prepare()  # Raises CycleError.
