import os
import shutil
import subprocess
import sysconfig
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """Runs a command outside the checkout. Returns stdout, or stderr if `status` is not 0."""
    working_directory = tmp_path_factory.mktemp("working_directory")

    def run(*arguments, status=0, stdin="", **variables):
        process = subprocess.run(
            [str(argument) for argument in arguments],
            cwd=working_directory,
            env=os.environ | {name: str(value) for name, value in variables.items()},
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert process.returncode == status, process.stdout + process.stderr
        return process.stderr if status else process.stdout

    return run


@pytest.fixture(scope="session")
def system_library_directory():
    """The directory of the distribution's own libstdc++, which may be older than the compiler's."""
    return Path("/usr/lib", sysconfig.get_config_var("MULTIARCH"))


@pytest.fixture(scope="session")
def checkout():
    return CHECKOUT


@pytest.fixture(scope="session")
def repository(run, tmp_path_factory):
    """A git repository of the checkout's files as they are now, committed or not."""
    directory = tmp_path_factory.mktemp("repository")
    file_names = run("git", "-C", CHECKOUT, "ls-files", "-z", "-co", "--exclude-standard")
    for name in file_names.split("\0"):
        if (CHECKOUT / name).is_file():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, directory / name)
    git = ("git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@localhost")
    run(*git, "init", "--initial-branch=main")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--message=Snapshot")
    return directory
