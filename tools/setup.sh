# Shared by the scripts that install their own dependencies. Builds go in build/, and downloads and
# Python environments in $cache.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${BITSIEVE_CACHE:-$HOME/.cache/bitsieve}
# Each checkout has its own Python environment.
checkout_cache=$cache/checkouts/$(printf %s "$root" | cksum | cut -d' ' -f1)
venv=$checkout_cache/venv
mkdir -p "$checkout_cache"
cd "$root"
# Every build uses ccache and the same compiler name, so that builds share cached objects.
export CXX=${CXX:-c++} CMAKE_CXX_COMPILER_LAUNCHER=ccache
export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}

log_message() { printf '==> %s\n' "$*" >&2; }

install_system_packages() {
  if ! command -v apt-get >/dev/null; then
    log_message "This is not Debian or Ubuntu. Make sure that you have the equivalents of: $*"
    return
  fi
  local package missing_packages=() sudo=()
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] ||
      missing_packages+=("$package")
  done
  [ ${#missing_packages[@]} -gt 0 ] || return 0
  log_message "Installing system packages: ${missing_packages[*]}"
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing_packages[@]}" >/dev/null
}

# Installs clang 22 and the packages given. Sets $clang_flags, with which clang uses the libstdc++
# of $CXX instead of the system's.
install_clang() {
  install_system_packages clang-22 "$@"
  clang_flags=--gcc-install-dir=$(dirname "$($CXX -print-libgcc-file-name)")
}

install_python_packages() {
  [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
  local marker_file
  marker_file=$venv/has-$(printf '%s\n' "$@" | cksum | cut -d' ' -f1)
  [ ! -e "$marker_file" ] || return 0
  log_message "Installing Python packages into $venv: $*"
  "$venv/bin/pip" install --quiet --upgrade "$@"
  touch "$marker_file"
}

# Runs `pip install` or `pip wheel` on the checkout, building in build/pip.
run_pip_on_checkout() {
  install_system_packages $(cat cmake/debian-packages.txt) ccache python3-dev python3-venv
  install_python_packages scikit-build-core nanobind numpy
  log_message "Building Bitsieve in build/pip"
  "$venv/bin/pip" "$@" --quiet --no-build-isolation --no-deps \
    --config-settings build-dir=build/pip .
}

# Builds the library, the command and the Python package, and installs them into $venv.
# If $1 is ON, it also builds the C and C++ tests.
install_bitsieve() {
  run_pip_on_checkout install --force-reinstall \
    --config-settings cmake.define.BITSIEVE_TESTS="${1:-OFF}"
}

# Sets $latest_prefix to a prefix with the latest versions of the engine's libraries.
install_latest_libraries() {
  local hnswlib=0.8.0
  latest_prefix=$cache/current-$hnswlib-$(cksum <cmake/conda-packages.txt | cut -d' ' -f1)
  [ ! -e "$latest_prefix/include/hnswlib/hnswlib.h" ] || return 0
  log_message "Installing the latest libraries into $latest_prefix, with micromamba"
  micromamba create --yes --quiet --prefix "$latest_prefix" --override-channels \
    --channel conda-forge --file cmake/conda-packages.txt
  # hnswlib's headers come only in its source package.
  "$venv/bin/pip" download --quiet --no-deps --no-binary hnswlib --dest "$latest_prefix" \
    hnswlib==$hnswlib
  tar -xf "$latest_prefix/hnswlib-$hnswlib.tar.gz" -C "$latest_prefix/include" \
    --strip-components=1 hnswlib-$hnswlib/hnswlib
}
