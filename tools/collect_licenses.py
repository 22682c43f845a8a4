"""Copies the licence notices of everything that a Ninja build compiled or linked into its targets.

The build's dependency log lists each header and library, and the installed package that owns the
file supplies the notice. A file without a known package is an error.
"""

import argparse
import importlib.metadata
import platform
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

COMMON_LICENSES = Path("/usr/share/common-licenses")


@dataclass
class Package:
    name: str
    version: str
    used_files: set[Path]
    notices: dict[str, str]  # The text of each notice, by file name.


def read_output(*command: str | Path, check: bool = True) -> str:
    return subprocess.run(command, check=check, capture_output=True, text=True).stdout


def read_cache_variable(build_directory: Path, name: str) -> str:
    cache = (build_directory / "CMakeCache.txt").read_text()
    return str(re.findall(rf"^{name}:\w+=(.*)$", cache, re.MULTILINE)[0])


def list_external_files(build_directory: Path, targets: list[str]) -> set[Path]:
    """Returns the sources, headers and libraries of `targets` that are not the project's own."""
    ninja = (read_cache_variable(build_directory, "CMAKE_MAKE_PROGRAM"), "-C", str(build_directory))
    inputs = [
        line.strip("'") for line in read_output(*ninja, "-t", "inputs", *targets).splitlines()
    ]
    objects = [name for name in inputs if name.endswith((".o", ".gch", ".pch"))]
    dependency_log = read_output(*ninja, "-t", "deps", *objects)
    headers = re.findall(r"^    (.+)$", dependency_log, re.MULTILINE)
    if not headers:
        sys.exit(f"{build_directory} has no dependency log for {targets}: build them first")
    paths = {(build_directory / name).resolve() for name in {*inputs, *headers}}
    source_directory = Path(read_cache_variable(build_directory, "CMAKE_HOME_DIRECTORY")).resolve()
    # A virtual environment may be inside the source directory.
    environment = Path(sysconfig.get_path("purelib")).resolve()
    return {
        path
        for path in paths
        if path.is_file()
        and not path.is_relative_to(build_directory)
        and (path.is_relative_to(environment) or not path.is_relative_to(source_directory))
    }


def read_debian_notices(package_name: str) -> dict[str, str]:
    """Returns a package's copyright file, and the licence texts that it only refers to."""
    text = Path("/usr/share/doc", package_name, "copyright").read_text(errors="replace")
    notices = {"copyright": text}
    for path in COMMON_LICENSES.iterdir():
        name = re.escape(path.name)
        if re.search(rf"common-licenses/{name}(?![-\w]|\.\d)|^License: {name}\+?$", text, re.M):
            notices[path.name] = path.read_text()
    return notices


def find_debian_packages(files: set[Path]) -> Iterator[Package]:
    if not shutil.which("dpkg-query"):
        return
    # With a merged /usr, dpkg may record /usr/lib/x as /lib/x.
    paths = {str(path).removeprefix("/usr"): path for path in files if path.match("*.so*")}
    paths |= {str(path): path for path in files}
    files_by_owner: dict[str, set[Path]] = {}
    owners = read_output("dpkg-query", "--search", *paths, check=False)
    for owner, name in re.findall(r"^([^\s,]+)(?:, \S+)*: (/.*)$", owners, re.MULTILINE):
        files_by_owner.setdefault(owner, set()).add(paths[name])
    for owner, used_files in sorted(files_by_owner.items()):
        fields = "${Package} ${source:Package} ${source:Version}"
        binary_name, source_name, version = read_output("dpkg-query", "-Wf", fields, owner).split()
        yield Package(source_name, version, used_files, read_debian_notices(binary_name))


def find_python_packages(files: set[Path]) -> Iterator[Package]:
    """Yields the interpreter and the distributions, such as nanobind, that own any of `files`."""
    include_directory = Path(sysconfig.get_path("include")).resolve()
    if headers := {path for path in files if path.is_relative_to(include_directory)}:
        text = Path(sysconfig.get_path("stdlib"), "LICENSE.txt").read_text()
        yield Package("python", platform.python_version(), headers, {"LICENSE.txt": text})

    for distribution in importlib.metadata.distributions():
        root = Path(str(distribution.locate_file(""))).resolve()
        if not any(path.is_relative_to(root / distribution.name) for path in files):
            continue
        entries = distribution.files or []
        used_files = files & {root / entry for entry in entries}
        notices = {entry.name: entry.read_text() for entry in entries if "licenses" in entry.parts}
        # A library that the distribution vendors may have its notice only in its headers.
        for path in sorted(used_files):
            comment = path.read_text().partition("*/")[0]
            if "Permission is hereby granted" in comment and comment not in notices.values():
                notices[f"{path.parent.name}-{path.stem}.txt"] = comment
        yield Package(distribution.name, distribution.version, used_files, notices)


def find_gcc_runtime(files: set[Path], compiler: str) -> Iterator[Package]:
    """Yields libstdc++ and libgcc of a GCC that was not installed from a Debian package."""
    # PREFIX/lib/gcc/TARGET/VERSION/libgcc.a
    libgcc = Path(read_output(compiler, "-print-libgcc-file-name").strip()).resolve()
    prefix = libgcc.parents[4]
    directories = (libgcc.parent, prefix / "include" / "c++")
    used_files = {path for path in files if any(map(path.is_relative_to, directories))}
    if not used_files:
        return
    exception = prefix / "share" / "licenses" / "libstdc++" / "RUNTIME.LIBRARY.EXCEPTION"
    if exception.exists():
        notices = {path.name: path.read_text() for path in (exception, COMMON_LICENSES / "GPL-3")}
    else:  # A GCC built from source installs no notice.
        notices = read_debian_notices("libstdc++6")
    yield Package("gcc", libgcc.parent.name, used_files, notices)


def find_packages(files: set[Path], compiler: str) -> list[Package]:
    packages = list(find_debian_packages(files))
    files = files.difference(*(package.used_files for package in packages))
    packages += [*find_python_packages(files), *find_gcc_runtime(files, compiler)]
    files = files.difference(*(package.used_files for package in packages if package.notices))
    if files:
        sys.exit(
            f"no licence notice for {len(files)} files, such as {min(files)}: "
            "a wheel's libraries must come from Debian or Python packages"
        )
    return packages


def write_notices(packages: list[Package], output_directory: Path) -> None:
    for package in packages:
        (output_directory / package.name).mkdir(parents=True, exist_ok=True)
        for name, text in package.notices.items():
            (output_directory / package.name / name).write_text(text)
    versions = sorted({f"{package.name} {package.version}\n" for package in packages})
    (output_directory / "VERSIONS").write_text("".join(versions))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build_directory", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("targets", nargs="+")
    arguments = parser.parse_args()
    build_directory = arguments.build_directory.resolve()
    files = list_external_files(build_directory, arguments.targets)
    compiler = read_cache_variable(build_directory, "CMAKE_CXX_COMPILER")
    write_notices(find_packages(files, compiler), arguments.output_directory)


if __name__ == "__main__":
    main()
