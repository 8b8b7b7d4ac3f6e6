"""The disk cache of kernels and its invalidation, tested in subprocesses on a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

import hbnlib
from hbnlib.search.hashing import hash_integer
from hbnlib.utils.jit import UNCOMPILED_PACKAGES, Operation, jit

CALLER = """
from hbnlib.utils.jit import jit
from hbnlib.search.hashing import hash_integer

@jit(allocates=True)
def caller(number):
    return hash_integer(number)
"""
PROBE = "from hbnlib.probe import caller; print(caller(1), sum(caller.stats.cache_hits.values()))"


@pytest.fixture
def package(tmp_path):
    shutil.copytree(Path(hbnlib.__file__).parent, tmp_path / "hbnlib", ignore=shutil.ignore_patterns("__pycache__"))
    (tmp_path / "hbnlib/probe.py").write_text(CALLER)
    return tmp_path


def run_probe(package, cache_directory):
    """Return the kernel's result in a new process, and whether the kernel was loaded from the cache."""
    environment = os.environ | {
        "PYTHONPATH": str(package),
        "NUMBA_CACHE_DIR": str(cache_directory),
        "NUMBA_DISABLE_JIT": "0",
    }
    output = subprocess.check_output([sys.executable, "-c", PROBE], cwd=package, env=environment, text=True)
    result, hit_count = map(int, output.split())
    return result, hit_count > 0


def test_jit_cache_invalidated_by_callee_edit(package):
    result, is_cache_hit = run_probe(package, package / "cache")
    assert not is_cache_hit
    assert run_probe(package, package / "cache") == (result, True)

    callee = package / "hbnlib/search/hashing.py"
    callee.write_text(callee.read_text().replace("np.uint64(30)", "np.uint64(29)"))
    edited_result, is_cache_hit = run_probe(package, package / "cache")
    assert edited_result != result and not is_cache_hit


@pytest.mark.parametrize(
    ("import_clause", "expression"),
    [("hbnlib.sizes.near import STEP", "STEP"), ("hbnlib.sizes import near", "near.STEP")],
    ids=["by name", "through its module"],
)
def test_jit_cache_invalidated_by_transitive_constant_edit(package, import_clause, expression):
    directory = package / "hbnlib/sizes"
    directory.mkdir()
    (directory / "__init__.py").touch()
    (directory / "near.py").write_text("from hbnlib.sizes.far import UNIT\nSTEP = 10 * UNIT")
    caller = CALLER.replace("hbnlib.search.hashing import hash_integer", import_clause).replace(
        "hash_integer(number)", expression
    )
    (package / "hbnlib/probe.py").write_text(caller)
    for unit in (1, 22):
        (directory / "far.py").write_text(f"UNIT = {unit}")
        assert run_probe(package, package / "cache") == (10 * unit, False)
    (package / "hbnlib/cli/unrelated.py").write_text("UNIT = 3")
    assert run_probe(package, package / "cache") == (220, True)


@pytest.mark.parametrize(("pattern", "kept_proportion"), [("*.nb[ic]", 0), ("*.nbi", 0.5), ("*.nbc", 0.5)])
def test_jit_recompiles_truncated_cache_files(package, pattern, kept_proportion):
    cache_directory = package / "cache"
    expected, _ = run_probe(package, cache_directory)
    for path in cache_directory.rglob(pattern):
        os.truncate(path, int(path.stat().st_size * kept_proportion))
    assert run_probe(package, cache_directory) == (expected, False)
    assert run_probe(package, cache_directory) == (expected, True)


def test_uncompiled_packages_hold_no_kernel():
    for name in UNCOMPILED_PACKAGES:
        sources = [path.read_text() for path in (Path(hbnlib.__file__).parent / name).rglob("*.py")]
        assert sources
        assert not any(f"@{jit.__name__}(" in source for source in sources)


def test_jit_runs_with_unwritable_cache_directory(package):
    (package / "file").touch()
    assert [run_probe(package, package / "file/cache")[1] for _ in range(2)] == [False, False]


def test_operation_register_rejects_external_class():
    class ExternalScorer(NamedTuple):
        value: int

    with pytest.raises(ValueError, match="inside the hbnlib package"):
        Operation().register(ExternalScorer)


def test_jit_internal_rejects_python_call():
    with pytest.raises(TypeError, match="hash_integer is compiled with internal=True"):
        hash_integer(1)


def test_learn_same_graphs_with_jit_disabled():
    code = (
        "import hbnlib as hb; table = hb.datasets.network('asia').sample(300);"
        "print([sorted(hb.learn(table, method=name).dag.edges) for name in ('hc', 'pc')])"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(hbnlib.__file__).parents[1]), "NUMBA_DISABLE_JIT": "1"}
    uncompiled_output = subprocess.check_output(
        [sys.executable, "-W", "ignore", "-c", code], env=environment, text=True
    )
    table = hbnlib.datasets.network("asia").sample(300)
    assert uncompiled_output.strip() == str(
        [sorted(hbnlib.learn(table, method=name).dag.edges) for name in ("hc", "pc")]
    )
