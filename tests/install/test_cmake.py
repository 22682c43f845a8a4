import re
import shutil
from pathlib import Path

import pytest


@pytest.fixture(scope="module")
def examples(checkout, tmp_path_factory):
    return shutil.copytree(checkout / "examples", tmp_path_factory.mktemp("app") / "examples")


@pytest.fixture(scope="module")
def build(run, repository):
    # The same relative depth as the build of tools/test, so that ccache has every object.
    directory = repository / "build" / "install"
    run("cmake", "-S", repository, "-B", directory, "-G", "Ninja")
    run("cmake", "--build", directory)
    return directory


@pytest.fixture(scope="module")
def prefix(run, build, tmp_path_factory):
    """An installation that was moved afterwards."""
    directory = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", build, "--prefix", directory / "first")
    return (directory / "first").rename(directory / "moved")


@pytest.fixture(scope="module")
def library(prefix):
    return next(prefix.rglob("libbitsieve.so"))


def list_symbols(run, *arguments):
    return set(run("nm", "--demangle", "--format=just-symbols", *arguments).splitlines())


def check_daily_ingest(run, program, directory):
    def ingest_day(number, headlines):
        lines = run(program, directory / "news.db", number, "river flood", stdin=headlines)
        summary, best, *_ = lines.splitlines()
        return summary, best.split("\t")[1]

    first = "The river floods the town\nA new bakery opens\n"
    assert ingest_day(1, first) == ("2 added, 0 expired, 2 kept", "The river floods the town")
    assert ingest_day(2, "Chess club wins\n") == (
        "1 added, 0 expired, 3 kept",
        "The river floods the town",
    )
    assert ingest_day(8, "Flood walls rise\n") == ("1 added, 2 expired, 2 kept", "Flood walls rise")
    # The library throws this, and the program catches it.
    assert run(program, directory / "no" / "parent.db", 1, "x", status=1).startswith(
        "daily_ingest: "
    )


def check_nearest_colour(run, program, directory):
    # The channel differences are 5, 5 and 10 from orange, and 5, 95 and 10 from yellow.
    assert run(program, directory / "colours.db", 250, 160, 10) == "orange 12.2\nyellow 95.7\n"


def test_find_package_builds_cpp_and_c(run, examples, prefix, tmp_path):
    run("cmake", "-S", examples, "-B", tmp_path, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", tmp_path)
    assert str(prefix) in run("ldd", tmp_path / "daily_ingest")
    check_daily_ingest(run, tmp_path / "daily_ingest", tmp_path)
    check_nearest_colour(run, tmp_path / "nearest_colour", tmp_path)
    installed_command = prefix / "bin" / "bitsieve"
    assert '"orange"' in run(installed_command, "get", tmp_path / "colours.db", 2, "--json")


def test_find_package_needs_no_cpp_compiler(run, examples, prefix, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 4.4)
        project(app C)
        find_package(bitsieve REQUIRED)
        add_executable(app {examples}/nearest_colour.c)
        target_link_libraries(app PRIVATE bitsieve::bitsieve)
    """)
    build = tmp_path / "build"
    run("cmake", "-S", tmp_path, "-B", build, "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    check_nearest_colour(run, build / "app", tmp_path)


def test_pkg_config_builds_c(run, examples, library, tmp_path):
    search_path = library.parent / "pkgconfig"
    flags = run("pkg-config", "--cflags", "--libs", "bitsieve", PKG_CONFIG_PATH=search_path).split()
    program = tmp_path / "app"
    run("cc", examples / "nearest_colour.c", *flags, f"-Wl,-rpath,{library.parent}", "-o", program)
    check_nearest_colour(run, program, tmp_path)


def test_installed_binaries_run_without_the_loader_cache(run, examples, prefix, library, tmp_path):
    """/etc/ld.so.cache may list the compiler's libstdc++; a user's system does not."""
    program = tmp_path / "app"
    flags = (f"-I{prefix}/include", library, f"-Wl,-rpath,{library.parent}")
    run("cc", examples / "nearest_colour.c", *flags, "-o", program)
    loader = re.search(r"interpreter: (\S+)\]", run("readelf", "--segments", program))[1]

    def run_without_cache(*arguments):
        return run(loader, "--inhibit-cache", *arguments, LD_LIBRARY_PATH="")

    check_nearest_colour(run_without_cache, program, tmp_path)
    command = prefix / "bin" / "bitsieve"
    assert '"orange"' in run_without_cache(command, "get", tmp_path / "colours.db", 2, "--json")


@pytest.fixture(scope="module")
def application_build(run, checkout, examples, repository, tmp_path_factory):
    """The build directory of a project that fetches Bitsieve and links the static library."""
    source = tmp_path_factory.mktemp("application")
    # Another version of hnswlib: the same names, with every member at another offset.
    headers = shutil.copytree("/usr/include/hnswlib", source / "include" / "hnswlib")
    header, replacement_count = re.subn(
        r"class HierarchicalNSW\b[^{;]*{",
        r"\g<0> char padding_[256] = {};",
        (headers / "hnswalg.h").read_text(),
    )
    assert replacement_count == 1
    (headers / "hnswalg.h").write_text(header)
    (source / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 4.4)
        project(app C CXX)
        include(FetchContent)
        FetchContent_Declare(bitsieve GIT_REPOSITORY {repository.as_uri()} GIT_TAG main)
        FetchContent_MakeAvailable(bitsieve)
        add_subdirectory({examples} examples)
        add_executable(hnswlib_application {checkout}/tests/install/hnswlib_application.cpp)
        target_include_directories(hnswlib_application SYSTEM PRIVATE include)
        target_link_libraries(hnswlib_application PRIVATE bitsieve::bitsieve)
    """)
    build = source / "build"
    # ccache has no objects for another project's directories, so this uses the fastest kind of
    # build. Without optimization, it also emits every inline function as a symbol.
    run("cmake", "-S", source, "-B", build, "-G", "Ninja", "-DCMAKE_UNITY_BUILD=ON")
    run("cmake", "--build", build)
    return build


def test_fetch_content_builds_from_a_git_url(run, application_build, tmp_path):
    check_daily_ingest(run, application_build / "examples" / "daily_ingest", tmp_path)
    check_nearest_colour(run, application_build / "examples" / "nearest_colour", tmp_path)
    run("cmake", "--install", application_build, "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "prefix").exists()


def test_static_library_works_beside_another_hnswlib(run, application_build, tmp_path):
    output = run(application_build / "hnswlib_application", tmp_path / "db")
    assert output == "hnswlib 42\nbitsieve 42\n"


def test_static_library_defines_only_the_public_symbols(run, application_build, library):
    (archive,) = application_build.rglob("libbitsieve.a")
    defined = list_symbols(run, "--extern-only", "--defined-only", archive)
    exported = list_symbols(run, "--dynamic", "--defined-only", library)
    assert defined == exported
    assert "COMDAT" not in run("readelf", "--section-groups", archive)

    # Each header-only dependency is compiled in, and none is left for the application to define.
    local = list_symbols(run, "--defined-only", archive) - defined
    undefined = list_symbols(run, "--undefined-only", archive)
    for prefix in ("hnswlib::", "Eigen::", "boost::", "XXH"):
        assert any(prefix in name for name in local), prefix
    header_only = re.compile("hnswlib::|Eigen::|boost::|XXH|xsimd::|nlohmann::")
    assert not [name for name in defined | undefined if header_only.search(name)]


def test_the_shared_library_exports_its_interface_and_nothing_else(run, build, prefix, library):
    exported = list_symbols(run, "--dynamic", "--defined-only", library)
    headers = "".join(path.read_text() for path in (prefix / "include" / "bitsieve").iterdir())
    c_functions = set(re.findall(r"BITSIEVE_API [^(;]*\b(bitsieve_\w+)\(", headers))
    cpp_names = re.findall(r"class BITSIEVE_API (\w+)", headers)
    cpp_names += re.findall(r"^BITSIEVE_API \S+ (\w+)\(", headers, re.MULTILINE)
    public = re.compile(
        rf"((typeinfo|typeinfo name|vtable) for )?bitsieve::({'|'.join(cpp_names)})\b"
    )
    assert {name for name in exported if not public.match(name)} == c_functions
    assert "typeinfo for bitsieve::Error" in exported

    # The C ABI calls every feature, so this detects a C++ function that lacks BITSIEVE_API.
    called = list_symbols(run, "--undefined-only", build / "libbitsieve_c.a")
    called = {name for name in called if re.match(r"bitsieve::(?!c::)", name)}
    assert any(name.startswith("bitsieve::Database::open(") for name in called)
    assert called <= exported


@pytest.mark.parametrize(
    ("options", "package"),
    [
        (["-DCMAKE_DISABLE_FIND_PACKAGE_roaring=ON"], "libroaring-dev"),
        (["-DCMAKE_IGNORE_PATH=/usr/include;/include"], "libxsimd-dev"),
        (["-DCMAKE_DISABLE_FIND_PACKAGE_Python=ON", "-DBITSIEVE_PYTHON=ON"], "python3-dev"),
    ],
)
def test_a_missing_library_reports_the_install_command(run, repository, tmp_path, options, package):
    errors = run("cmake", "-S", repository, "-B", tmp_path, "-G", "Ninja", *options, status=1)
    assert re.search(rf"sudo apt-get install .*\b{package}\b", errors)


@pytest.mark.parametrize("compiler", ["/usr/bin/g++-12", "/usr/bin/clang++-14"])
def test_an_old_compiler_is_rejected_by_name(run, repository, tmp_path, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    errors = run("cmake", "-S", repository, "-B", tmp_path, "-G", "Ninja", status=1, CXX=compiler)
    assert re.search(rf"needs GCC 16 .* {re.escape(compiler)} is ", " ".join(errors.split()))


def test_clang_with_an_old_libstdcxx_is_rejected(run, repository, tmp_path):
    old_gcc = next(Path("/usr/lib/gcc").glob("*/12/libstdc++.so"), None)
    if not (old_gcc and shutil.which("clang++-22")):
        pytest.skip("clang 22 or the libstdc++ of GCC 12 is not installed")
    variables = {"CXX": "clang++-22", "CXXFLAGS": f"--gcc-install-dir={old_gcc.parent}"}
    errors = run("cmake", "-S", repository, "-B", tmp_path, "-G", "Ninja", status=1, **variables)
    assert "uses another standard library" in " ".join(errors.split())
