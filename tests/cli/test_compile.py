"""After `hbnlib compile`, later calls compile no kernel."""

import subprocess
import sys

# A kernel gains a signature whether it is compiled or loaded, so the test is valid with a warm cache.
SCRIPT = """
import gc
from numba.core.registry import CPUDispatcher
import hbnlib as hb
from hbnlib.cli import main

def collect_signatures():
    kernels = (candidate for candidate in gc.get_objects() if type(candidate) is CPUDispatcher)
    return {(kernel.__name__, str(types)) for kernel in kernels for types in kernel.signatures}

assert main(["compile"]) == 0
before = collect_signatures()
pima = hb.datasets.pima(gaps=True)
child = hb.datasets.network("child").sample(3000)
hb.learn(pima, knowledge=hb.Knowledge(roots=["age"])).network.query("diabetes", evidence={"glucose": 150})
for method in ("auto", "tabu", "pc-stable", "bnsvo"):
    hb.learn(child, method=method).network.marginals()
hb.learn(hb.datasets.sachs(), method="mmhc")
hb.structure_posterior(hb.datasets.college_plans())
assert before and collect_signatures() == before, collect_signatures() - before
"""


def test_compile_covers_kernel_signatures_of_other_tables():
    process = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
