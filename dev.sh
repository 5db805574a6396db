#!/usr/bin/env bash
# The one entry point for building, testing and measuring. Each command installs the packages that it needs.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
export CCACHE_BASEDIR=${CCACHE_BASEDIR:-$PWD}

usage() {
  cat <<'TEXT'
usage: ./dev.sh COMMAND [ARGUMENTS]

  demo           train GANomaly in both modes, then explain why the two reported scripts differ
  build          leave the optimised libraries, the samples and build/parity-test
  test           build and run the tests; arguments go to ctest
  properties     hold every op against f64 on random shapes, 100 times as many as `test` does; or SCALE [SEED]
  test-python    test the recorder and the exports with PyTorch, Keras and ONNX Runtime; arguments go to pytest
  wheel          leave two wheels in build/wheel/: parity-test with lockstep_check, and the recorder
  test-wheel     install those into fresh environments and run a check; or name a git URL to install
  test-gpu       check scripts on CUDA with the wheel and this machine's PyTorch; it installs and downloads nothing
  exam           plant faults in Python scripts and score the checks; see --help
  test-install   build a user's project against the installed package; or name ways: package, deb, fetch
  sanitize       run the tests under AddressSanitizer and UndefinedBehaviorSanitizer
  sanitize-threads
                 run the tests that start threads under ThreadSanitizer
  fuzz           fuzz each parser, for 10 seconds or as many as given
  lint           clang-format, clang-tidy, ruff and mypy
  bench          install PyTorch, TensorFlow and JAX, and time them and Lockstep in turn; see --help
  costs          measure how time and memory grow, and what generating, padding and checking cost
TEXT
}

build_packages=(
  g++ cmake ninja-build ccache pkgconf
  libcli11-dev libdnnl-dev libeigen3-dev libgmock-dev libgtest-dev libhwy-dev libspdlog-dev nlohmann-json3-dev
  libjpeg-dev libpng-dev libtiff-dev libwebp-dev libzip-dev zlib1g-dev
  libonnx-dev libprotobuf-dev libopenmpi-dev openmpi-bin dataset-fashion-mnist
)
python_packages=(python3 python3-dev python3-venv git)
clang_packages=(clang-19 libclang-rt-19-dev libomp-19-dev)

install() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not a Debian system, so nothing is installed. If the next step fails, install your system's" \
      "counterparts of these Debian packages: $*" >&2
    return
  fi
  local missing=() package
  for package in "$@"; do
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  local as_root=()
  if ((EUID != 0)); then
    as_root=(sudo)
    if ! command -v sudo >/dev/null || ! { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; then
      printf 'Packages are missing, and installing them needs root. Have this run:\n  apt-get install %s\n' "${missing[*]}" >&2
      exit 2
    fi
  fi
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

configure() {
  install "${build_packages[@]}"
  cmake --preset "$1" --log-level=WARNING >/dev/null
}

# build PRESET [TARGET]
build() {
  configure "$1"
  cmake --build --preset "$1" --parallel "$(nproc)" --target "${2:-all}"
}

# run_tests PRESET [CTEST ARGUMENTS]
run_tests() {
  build "$1"
  # Tests run side by side, where threads that spin while they wait would only hold each other up.
  OMP_WAIT_POLICY=passive ctest --preset "$1" --parallel "$(nproc)" --no-tests=error "${@:2}"
}

demo() {
  build release parity-test
  printf '\n== One GANomaly program, in eager and in graph mode\n\n'
  build/parity-test run ganomaly --steps 20
  printf '\n== The two scripts of the report, which their author took to be the same\n\n'
  local report=build/ganomaly-reported.html status=0
  build/parity-test run ganomaly-reported --steps 30 --html $report || status=$?
  if ((status != 1)); then
    echo "The scripts should have diverged (status 1), but the status is $status" >&2
    exit 1
  fi
  printf '\nOpen the report in a browser: %s\n' "$PWD/$report"
}

wheel() {
  install "${build_packages[@]}" "${python_packages[@]}"
  rm -rf build/wheel build/wheel-parts
  local tools=build/wheel-tools/bin
  python3 -m venv build/wheel-tools
  $tools/pip install --quiet --requirement parity/python/requirements-wheel.txt
  # With the compiler and flags of the release build, and as deep in the tree, it finds that build's objects in ccache.
  CXX=${CXX:-c++} $tools/pip wheel --quiet --no-deps --wheel-dir build/wheel-parts . \
    --config-settings=build-dir=build-wheel --config-settings=cmake.define.LOCKSTEP_WARNINGS_AS_ERRORS=ON
  PATH=$PWD/$tools:$PATH python3 parity/python/bundle.py build/wheel-parts/*.whl build/wheel
  # setuptools builds in the folder that it is given.
  mkdir build/wheel-parts/recorder
  cp -r parity/python/{LICENSE,pyproject.toml,src} build/wheel-parts/recorder
  $tools/pip wheel --quiet --no-deps --wheel-dir build/wheel build/wheel-parts/recorder
  ls build/wheel/*.whl
}

# With the wheel in build/wheel/ if there is one, and else with the one that is installed.
test_gpu() {
  local python=${PYTHON:-python3} wheel
  for wheel in build/wheel/lockstep_parity-*.whl; do
    [[ -e $wheel ]] || break
    rm -rf build/wheel-unpacked
    "$python" -m zipfile --extract "$wheel" build/wheel-unpacked
    chmod +x build/wheel-unpacked/lockstep_check/bin/parity-test
    export PYTHONPATH=$PWD/build/wheel-unpacked${PYTHONPATH:+:$PYTHONPATH}
  done
  if ! "$python" -c 'import lockstep_check' 2>/dev/null; then
    echo "Install the wheel lockstep-parity first, or put it into build/wheel/" >&2
    exit 2
  fi
  "$python" parity/python/exam/on_device.py "$@"
}

# Our own files that match the patterns, committed or not, separated by null bytes.
files() { git ls-files -z --cached --others --exclude-standard "$@"; }

# Every unit that the build compiles, and each of our sources that is in none, which gets its neighbour's flags.
tidy_units() {
  local units source
  units=$(sed -n 's/^ *"file": "\(.*\)",\?$/\1/p' build/compile_commands.json | sort -u)
  echo "$units"
  files '*.cpp' | while IFS= read -r -d '' source; do
    { echo "$units" && grep /Unity/ <<<"$units" | xargs -r -d '\n' cat; } | grep -F "/$source" >/dev/null || echo "$source"
  done
}

lint() {
  install clang-format-19 clang-tidy-19 "${clang_packages[@]}" "${python_packages[@]}"
  build release
  local tools=build/lint-tools requirements=parity/python/requirements-lint.txt
  if ! cmp -s $requirements $tools/requirements.txt; then
    python3 -m venv --clear $tools
    $tools/bin/pip install --quiet --requirement $requirements
    cp $requirements $tools/requirements.txt
  fi
  files '*.cpp' '*.hpp' | xargs -0 clang-format-19 --dry-run --Werror
  $tools/bin/ruff check .
  $tools/bin/ruff format --check .
  $tools/bin/mypy
  # The flags in the database are GCC's: Clang lacks some, and reports a deprecated call inside GCC's own library.
  tidy_units | xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy-19 -p build --config-file=.clang-tidy --quiet \
    --extra-arg=-Wno-unknown-warning-option --extra-arg=-Wno-deprecated-declarations --extra-arg=-fno-caret-diagnostics
}

command=${1:-}
shift || true
case $command in
  demo) demo ;;
  build) build release samples/all ;;
  test) run_tests release "$@" ;;
  properties)
    build release properties-tests
    LOCKSTEP_TEST_SCALE=${1:-100} LOCKSTEP_TEST_SEED=${2:-1} build/tests/properties-tests --gtest_filter='Properties.*'
    ;;
  test-python)
    install "${python_packages[@]}"
    build release
    if (($#)); then
      parity/python/test "$@"
    else
      parity/python/test --numprocesses "$(nproc)" --dist loadfile
      parity/python/test "$PWD/tests/exchange"
    fi
    ;;
  wheel) wheel ;;
  test-wheel)
    (($#)) || wheel
    parity/python/test-wheel "${1:-$PWD/build/wheel}"
    ;;
  test-gpu) test_gpu "$@" ;;
  exam)
    install "${python_packages[@]}"
    build release parity-test
    LOCKSTEP_PARITY_TEST=$PWD/build/parity-test PYTHONPATH=parity/python/src OMP_NUM_THREADS=1 \
      "$(parity/python/environment)/bin/python" parity/python/exam/exam.py "$@"
    ;;
  test-install)
    install dpkg-dev file git
    build release samples/all
    tests/install/run "$@"
    ;;
  sanitize) run_tests sanitize "$@" ;;
  sanitize-threads)
    build sanitize-threads concurrency-tests
    ctest --preset sanitize-threads --no-tests=error "$@"
    ;;
  fuzz)
    install "${build_packages[@]}" "${clang_packages[@]}" "${python_packages[@]}"
    build release
    tests/fuzz/run "${1:-10}"
    ;;
  lint) lint ;;
  bench)
    install "${python_packages[@]}"
    build release parity-test
    build release flops
    python3 -B tests/bench/race.py "$@"
    ;;
  costs)
    install "${python_packages[@]}"
    build release costs
    python3 -B tests/bench/costs.py "$(parity/python/environment)/bin/python"
    ;;
  help | --help | -h) usage ;;
  *)
    usage >&2
    exit 2
    ;;
esac
