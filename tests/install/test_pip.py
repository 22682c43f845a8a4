import json
import re
import sys
import zipfile
from collections import defaultdict
from pathlib import Path

import pytest

SYSTEM_LIBRARIES = {"libc", "libm", "libdl", "libpthread", "libgcc_s", "libstdc++"}
SMOKE_TEST_SCRIPT = """
import sys
import bitsieve

with bitsieve.open(sys.argv[1], dim=2) as db:
    db.upsert([1, 2], [[1, 0], [0, 1]], documents=["east", "north"])
with bitsieve.open(sys.argv[1]) as db:
    print(*db.search([0.1, 0.9], k=2).documents)
    try:
        db.search([1, 2, 3])
    except ValueError:
        print("ValueError")
"""
MIT = "Permission is hereby granted, free of charge"
APACHE = "TERMS AND CONDITIONS FOR USE, REPRODUCTION, AND DISTRIBUTION"
BSD = "Redistribution and use in source and binary forms"
EXPECTED_NOTICES = {
    "boost": ["Boost Software License"],
    "cli11": ["University of Cincinnati", BSD],
    "csv": ["Robert Gamble", "GNU LESSER GENERAL PUBLIC LICENSE"],
    "eigen": ["Mozilla Public License Version 2.0"],
    "gcc": ["GCC RUNTIME LIBRARY EXCEPTION", "GNU GENERAL PUBLIC LICENSE"],
    "hnswlib": [APACHE],
    "lmdb": ["OpenLDAP Public License"],
    "nanobind": ["Wenzel Jakob", BSD, "Thibaut Goetghebuer-Planchon", MIT],
    "nlohmann": ["Niels Lohmann", MIT],
    "roaring": [APACHE],
    "simdjson": [APACHE],
    "xsimd": [BSD],
    "xxhash": ["Yann Collet", BSD],
}


def create_venv(run, python, directory):
    run(python, "-m", "venv", "--without-pip", directory)
    return directory


def run_pip(run, venv, *arguments):
    return run(sys.executable, "-m", "pip", "--python", venv / "bin" / "python", *arguments)


@pytest.fixture
def run_isolated(run, system_library_directory):
    """Runs a command in an empty environment, in which the system's libraries take precedence."""

    def run_isolated(venv, *arguments):
        variables = (f"PATH={venv / 'bin'}", f"LD_LIBRARY_PATH={system_library_directory}")
        return run("env", "--ignore-environment", *variables, *arguments)

    return run_isolated


def run_smoke_test(run, run_isolated, venv, directory):
    installed = json.loads(run_pip(run, venv, "list", "--format=json"))
    assert {package["name"] for package in installed} == {"bitsieve", "numpy"}
    output = run_isolated(venv, "python", "-c", SMOKE_TEST_SCRIPT, directory / "db")
    assert output == "north east\nValueError\n"
    row = json.dumps({"id": 3, "vector": [-1, 0], "document": "west"})
    (directory / "row.jsonl").write_text(row + "\n")
    run_isolated(venv, "bitsieve", "import", directory / "db", directory / "row.jsonl")
    search = ("search", directory / "db", "--queries", directory / "row.jsonl", "--json")
    assert json.loads(run_isolated(venv, "bitsieve", *search))["ids"] == [3, 2, 1]


def test_pip_installs_from_a_git_url(run, run_isolated, repository, tmp_path):
    venv = create_venv(run, sys.executable, tmp_path / "venv")
    # The same relative depth as the build of tools/test, so that ccache has the engine's objects.
    build_option = "--config-settings=build-dir=build/pip"
    run_pip(run, venv, "install", "--no-compile", build_option, f"git+{repository.as_uri()}")
    run_smoke_test(run, run_isolated, venv, tmp_path)


@pytest.fixture(scope="module")
def wheel(run, checkout, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("dist")
    run(checkout / "tools" / "wheel", output_directory)
    (path,) = output_directory.glob("bitsieve-*-manylinux_*.whl")
    return path


def test_the_wheel_runs_on_the_system_python(run, run_isolated, wheel, tmp_path):
    python = Path("/usr/bin", f"python3.{sys.version_info.minor}")
    if not python.exists():
        pytest.skip(f"the wheel is for {python.name}, which is not the system's Python")
    venv = create_venv(run, python, tmp_path / "venv")
    run_pip(run, venv, "install", "--no-compile", "--only-binary=:all:", wheel)
    run_smoke_test(run, run_isolated, venv, tmp_path)

    (module,) = venv.rglob("bitsieve/_core*.so")
    (command,) = venv.rglob("bitsieve_command/bitsieve")
    for binary in (module, command):
        dependencies = re.findall(r"(\S+)\.so\S* => (\S+)", run("ldd", binary))
        system_dependencies = {
            name for name, path in dependencies if not path.startswith(str(venv))
        }
        assert {"libc"} <= system_dependencies <= SYSTEM_LIBRARIES
    exported = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", module)
    assert exported.split() == ["PyInit__core"]


def test_the_wheel_contains_the_licence_notices(wheel):
    notices = defaultdict(str)
    with zipfile.ZipFile(wheel) as archive:
        names = "\n".join(archive.namelist())
        pattern = r"^.*\.dist-info/licenses/third-party/(.+)/.+$"
        for match in re.finditer(pattern, names, re.MULTILINE):
            notices[match[1]] += archive.read(match[0]).decode()
    assert ".dist-info/licenses/LICENSE" in names

    def find_notice(library):
        return " ".join(" ".join(notices[name].split()) for name in notices if library in name)

    for library, phrases in EXPECTED_NOTICES.items():
        for phrase in phrases:
            assert phrase in find_notice(library), library
    bundled = re.findall(r"^bitsieve\.libs/lib(\w+)-", names, re.MULTILINE)
    assert "lmdb" in bundled
    assert all(map(find_notice, bundled))
    assert not find_notice("doctest")
