#!/usr/bin/env bash
set -euo pipefail

usage() {
    cat <<'END'
./run_all.sh [NOTEBOOK...] [-p NAME VALUE]...  execute the numbered notebooks and rebuild figures/
./run_all.sh refresh [NOTEBOOK...]             the same, lessons too, and store the outputs in the notebooks
./run_all.sh test [PYTEST ARGUMENT...]         pytest, the docstring examples and nbval; arguments narrow it
./run_all.sh docs [SPHINX ARGUMENT...]         build the site, which starts at runs/site/index.html
./run_all.sh bench [TOPIC...]                  time hbnlib beside the peers that are installed
./run_all.sh record [--only NAME]              the long run of pgmpy behind data/qi2018_recorded.csv
./run_all.sh lab                               open JupyterLab
./run_all.sh exec COMMAND...                   run any command in the project's environment

NOTEBOOK is the start of a path under notebooks/, such as 02, course or course/03. Executed copies go to runs/,
with their tables, figures and parameters. A run with -p does not change figures/.

The first call installs the locked packages into .venv/. An active conda environment made from environment.yml
is used instead, and so is the Python that HBNLIB_PYTHON names.
END
}

conda_has_hbnlib() {
    [[ -n ${CONDA_PREFIX:-} ]] &&
        "$CONDA_PREFIX/bin/python" -I -c 'import importlib.metadata as m; m.version("hbnlib")' 2>/dev/null
}

install_locked_packages() {
    local uv=.cache/uv/bin/uv
    if ! "$uv" --version >/dev/null 2>&1; then
        echo "Installing the locked packages into .venv/ (once)." >&2
        python3 -m venv --clear .cache/uv
        .cache/uv/bin/python -m pip install --quiet uv==0.14.1
    fi
    UV_CACHE_DIR=${UV_CACHE_DIR:-.cache/downloads} UV_PROJECT_ENVIRONMENT=.venv \
        "$uv" sync --quiet --frozen --inexact --compile-bytecode
}

case ${1:-} in -h | --help | help) usage && exit ;; esac

cd "$(dirname "${BASH_SOURCE[0]}")"
if [[ -n ${HBNLIB_PYTHON:-} ]]; then
    python=$(command -v "$HBNLIB_PYTHON") || { echo "HBNLIB_PYTHON names no program: $HBNLIB_PYTHON" >&2 && exit 2; }
elif conda_has_hbnlib; then
    python=$CONDA_PREFIX/bin/python
else
    install_locked_packages
    python=$PWD/.venv/bin/python
fi

PATH=$(dirname "$python"):$PATH
export PYTHONPATH=$PWD${PYTHONPATH:+:$PYTHONPATH}
export NUMBA_CACHE_DIR=${NUMBA_CACHE_DIR:-$PWD/.cache/kernels}
export JUPYTER_PREFER_ENV_PATH=1 # or a user's own kernel named python3 would win

case ${1:-} in
test)
    # A process for each core, so BLAS gets one thread. loadscope keeps the cells of a notebook together.
    export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1
    unset MPLBACKEND # the notebooks need their own
    exec "$python" -m pytest --numprocesses logical --maxprocesses 4 --dist loadscope \
        --nbval --nbval-current-env --nbval-sanitize-with tests/timings.cfg "${@:2}"
    ;;
docs) exec "$python" -m sphinx --fail-on-warning --conf-dir docs --doctree-dir .cache/doctrees . runs/site "${@:2}" ;;
bench) exec "$python" -m benchmarks "${@:2}" ;;
record) exec "$python" -m tools.record_qi2018 "${@:2}" ;;
lab) exec "$python" -m jupyterlab "${@:2}" ;;
exec) exec "${@:2}" ;;
refresh) exec "$python" -m tools.run_notebooks --refresh "${@:2}" ;;
*) exec "$python" -m tools.run_notebooks "$@" ;;
esac
