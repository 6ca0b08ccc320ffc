# shellcheck shell=bash
# The set-up that every script shares. Source it, and call what you need.
# Each step installs only what is missing, and writes only to stderr.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/runner
toolchain=$cache/toolchain

debian_packages=(g++ cmake ninja-build libstb-dev libjpeg-dev libwebp-dev zlib1g-dev libminizip-dev libxxhash-dev
  libtiff-dev libsndfile1-dev libicu-dev libprotozero-dev libgtest-dev fonts-dejavu-core)
# Debian 12's Vulkan packages are too old for cooperative matrices.
toolchain_packages=(glslang=16.6.0 libvulkan-headers=1.4.341.0 libvulkan-loader=1.4.341.0 mesa-lavapipe=26.2.3
  vulkan-validation-layers=1.4.341.0 vulkan-memory-allocator=3.3.0 flatbuffers=25.12.19 cli11=2.7.2
  fmt=12.1.0 nlohmann_json=3.12.0)
conda_installer=py-rattler==0.30.0
lint_packages=(clang-tools=22.1.0 clang-format=22.1.0 clang-22=22.1.0) # The last has clang's own headers.
export_packages=(python=3.12 pip pytorch-cpu=2.13.0 torchvision=0.28.0)

# once FOLDER WANTED COMMAND...: runs the command, unless it already succeeded for this folder and this wanted text.
once() {
  local stamp=$1/.installed-$3 lock=$1.lock wanted=$2
  shift 2
  mkdir -p "$cache"
  (
    flock 9
    if [[ ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
      rm -f "$stamp"
      "$@" >&2 </dev/null || exit # `set -e` is off wherever a caller tests the outcome.
      echo "$wanted" >"$stamp"
    fi
  ) 9>"$lock"
}

need_debian_packages() {
  # Elsewhere, CMake names whatever is missing.
  command -v dpkg-query >/dev/null || return 0
  [[ $(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>&1 | sort -u) == installed ]] && return
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  echo "Installing with apt-get: $*" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@" >&2 </dev/null
}

# It ignores PYTHONPATH, with which pip isolates a build that may have called this script.
system_python() { PATH=/usr/bin:$PATH env -u PYTHONPATH python3 "$@"; }

rattler_install() {
  need_debian_packages python3-pip
  rm -rf "$1"
  PIP_ROOT_USER_ACTION=ignore system_python -m pip install --quiet --disable-pip-version-check --target "$@"
}

# conda-forge's packages need no conda: a library from PyPI installs them.
conda_install() {
  once "$cache/rattler" "$conda_installer" rattler_install "$cache/rattler" "$conda_installer"
  echo "Installing from conda-forge into $1: ${*:2}"
  (cd "$cache/rattler" && system_python - "$@" <"$root/scripts/conda_install.py")
}

pip_install() {
  echo "Installing $2 into $1"
  "$1/bin/python" -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --requirement "$2"
}

need_conda_packages() { once "$1" "${*:2}" conda_install "$@"; }
need_pip_packages() { once "$1" "$(<"$2")" pip_install "$@"; }

need_toolchain() {
  need_debian_packages "${debian_packages[@]}"
  need_conda_packages "$toolchain" "${toolchain_packages[@]}"
}

# The Python of the tests and the linters, first on PATH.
need_python() {
  need_conda_packages "$cache/python" python=3.11 pip
  need_pip_packages "$cache/python" "$root/scripts/requirements/test.txt"
  export PATH=$cache/python/bin:$PATH
}

# A Python with PyTorch for the CPU, first on PATH. Only exporting and training need it.
need_export_python() {
  need_conda_packages "$cache/export" "${export_packages[@]}"
  need_pip_packages "$cache/export" "$root/scripts/requirements/export.txt"
  export PATH=$cache/export/bin:$PATH PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH}
}

need_linters() {
  need_conda_packages "$cache/lint" "${lint_packages[@]}"
  export PATH=$cache/lint/bin:$PATH
}

# With ccache installed, a second checkout builds from the first one's objects.
if command -v ccache >/dev/null; then
  export CMAKE_CXX_COMPILER_LAUNCHER=${CMAKE_CXX_COMPILER_LAUNCHER-ccache} CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1
fi

# configure FOLDER [CMAKE OPTION...]: makes a build folder, unless it is there and no option is given.
configure() {
  local folder=$root/$1
  shift
  need_toolchain
  if [[ $# -gt 0 || ! -f $folder/build.ninja ]]; then
    cmake -S "$root" -B "$folder" --preset release -DCMAKE_PREFIX_PATH="$toolchain" --log-level=WARNING "$@" >&2
  fi
}

# build FOLDER [NINJA OPTION...] [TARGET...]: silent when there is nothing to do.
build() {
  local folder=$root/$1 quiet=()
  [[ -x $folder/runner ]] && quiet=(--quiet)
  flock "$folder" ninja -C "$folder" "${quiet[@]}" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" "${@:2}" |
    sed -u '/^ninja: \(Entering\|no work\)/d' >&2
}

# Adds the Python package to the build folder, from the objects that are there. It is then in build/python.
build_python_package() {
  need_python
  if ! grep -qx RUNNER_BUILD_PYTHON:BOOL=ON "$root/build/CMakeCache.txt"; then
    configure build -DRUNNER_BUILD_PYTHON=ON -DPython_EXECUTABLE="$cache/python/bin/python"
  fi
  build build runner_python
}

# Adds lavapipe and the validation layer to the machine's own drivers, so a real GPU is still found, and still wins.
use_vulkan() {
  # Only these two libraries: the rest of the toolchain must not shadow what a GPU's driver links to.
  mkdir -p "$cache/loader"
  for library in libvulkan.so.1 libVkLayer_khronos_validation.so; do
    [[ -e $cache/loader/$library ]] || ln -sf "$toolchain/lib/$library" "$cache/loader/"
  done
  local lavapipe=("$toolchain"/share/vulkan/icd.d/lvp_icd.*json)
  export LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$cache/loader
  export VK_ADD_DRIVER_FILES=${VK_ADD_DRIVER_FILES:+$VK_ADD_DRIVER_FILES:}${lavapipe[0]}
  export VK_ADD_LAYER_PATH=${VK_ADD_LAYER_PATH:+$VK_ADD_LAYER_PATH:}$toolchain/share/vulkan/explicit_layer.d
}

# stage NAME COMMAND...: runs and times a command. If it fails, the later stages still run, and `finish` fails.
failed_stages=()
stage() {
  local name=$1 start=$SECONDS outcome=passed
  shift
  if ! "$@"; then
    outcome=FAILED
    failed_stages+=("$name")
  fi
  printf '== %s: %s in %d s\n' "$name" "$outcome" $((SECONDS - start)) >&2
}

finish() {
  ((${#failed_stages[@]} == 0)) && exit 0
  printf '== Failed: %s\n' "${failed_stages[@]}" >&2
  exit 1
}
