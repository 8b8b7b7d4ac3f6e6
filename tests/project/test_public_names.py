"""The public API is documented, and the notebooks use only the public API."""

import ast
import inspect
import re
import runpy
from annotationlib import Format
from functools import partial
from pathlib import Path

import nbformat
import pytest

import hbnlib as hb

ROOT = Path(__file__).parents[2]
EXTENSION = runpy.run_path(ROOT / "docs" / "_extensions" / "public_api.py")
SECTIONS = EXTENSION["collect_sections"]()
PUBLIC = {name: value for entries in SECTIONS.values() for name, value in entries.items()}
NOTEBOOKS = sorted(path for path in ROOT.glob("notebooks/**/*.ipynb") if ".ipynb_checkpoints" not in path.parts)

get_signature = partial(inspect.signature, annotation_format=Format.STRING)


def get_docstring_section(docstring, heading):
    match = re.search(rf"^{heading}\n-+\n(.*?)(?=^\w[\w ]*\n-{{3,}}$|\Z)", docstring, re.MULTILINE | re.DOTALL)
    return match[1] if match else ""


def list_docstring_omissions(function):
    docstring = inspect.getdoc(function) or ""
    signature = get_signature(function)
    terms = [
        line.partition(":")[0]
        for line in get_docstring_section(docstring, "Parameters").splitlines()
        if line[:1] != " "
    ]
    missing = [name for name in signature.parameters if name not in {*re.findall(r"\w+", " ".join(terms)), "misplaced"}]
    if signature.return_annotation not in (None, "None") and not get_docstring_section(docstring, "Returns"):
        missing.append("Returns")
    if ">>>" not in get_docstring_section(docstring, "Examples"):
        missing.append("Examples")
    return missing


def find_undocumented_members(cls):
    """Yield public members without a docstring, and parameters absent from the member and class docstrings."""
    for name in (name for name in vars(cls) if name[0] != "_"):
        member = getattr(cls, name)
        if inspect.isroutine(member) or isinstance(member, property):
            docstring = inspect.getdoc(member) or ""
            words = {"self", *re.findall(r"\w+", docstring.partition(">>>")[0] + cls.__doc__.partition(">>>")[0])}
            if not docstring:
                yield name
            elif callable(member) and not docstring.startswith("Internal."):
                yield from (
                    f"{name}({parameter})" for parameter in get_signature(member).parameters if parameter not in words
                )


def find_private_names(source):
    """Return the dotted hbnlib names that `source` uses and that the API reference does not list."""
    nodes = list(ast.walk(ast.parse(source)))
    imports = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            imports |= {alias.asname or alias.name: prefix + alias.name for alias in node.names}
    chains = (ast.unparse(node).partition(".") for node in nodes if isinstance(node, ast.Attribute))
    used = {*imports.values(), *(f"{imports[first]}.{rest}" for first, _, rest in chains if first in imports)}
    library_names = {name.removeprefix("hbnlib.") for name in used if re.fullmatch(r"hbnlib(\.\w+)+", name)}
    # The notebooks of the papers display the source of their algorithms.
    library_names = {name for name in library_names if name.partition(".")[0] != "papers"}
    modules = {*SECTIONS, *(name for name, value in PUBLIC.items() if inspect.ismodule(value))}
    leaves = PUBLIC.keys() - modules
    return sorted(
        name for name in library_names - modules if not any(f"{name}.".startswith(f"{leaf}.") for leaf in leaves)
    )


def test_public_functions_document_parameters_returns_and_examples():
    functions = {name: value for name, value in PUBLIC.items() if inspect.isfunction(value)}
    assert {"learn", "plots.graph", "experiments.run"} <= set(functions)
    assert {
        name: missing for name, function in functions.items() if (missing := list_docstring_omissions(function))
    } == {}


def test_public_methods_document_parameters():
    module_prefixes = (
        "hbnlib.api.",
        "hbnlib.causal.effect_result",
        "hbnlib.reports.",
        "hbnlib.graphs.distance",
        "hbnlib.inference.distribution",
    )
    classes = {
        name: cls for name, cls in PUBLIC.items() if inspect.isclass(cls) and cls.__module__.startswith(module_prefixes)
    }
    assert {"Network", "Result", "Effect", "Confidence", "reports.Report"} <= set(classes)
    assert {name: missing for name, cls in classes.items() if (missing := list(find_undocumented_members(cls)))} == {}


def test_get_public_members_excludes_internal_members():
    assert hasattr(PUBLIC["experiments.Learner"], "build_job")
    assert "build_job" not in EXTENSION["get_public_members"](PUBLIC["experiments.Learner"])


def test_render_page_has_directive_for_every_public_name():
    text = "".join(EXTENSION["render_page"](title, entries) for title, entries in SECTIONS.items())
    paths = set(re.findall(r"^\.\. \S+:: hbnlib\.(\S+)$", text, re.MULTILINE))
    assert {*hb.__all__, "methods.Exhaustive"} <= paths
    assert {"Confidence", "StructurePosterior"} <= {path.rpartition(".")[2] for path in paths}


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.relative_to(ROOT / "notebooks").as_posix())
def test_notebook_uses_only_public_names(path):
    assert (
        find_private_names("\n".join(cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"))
        == []
    )


def test_documentation_checks_detect_violations():
    source = "import hbnlib as hb\nfrom hbnlib.utils.validation import listed\nhb.plots.graph\nhb.plots.canvas"
    assert find_private_names(source) == ["plots.canvas", "utils.validation.listed"]
    assert list_docstring_omissions(lambda table: 0) == ["table", "Returns", "Examples"]

    class Sample:
        """Takes a seed."""

        def undocumented(self):
            pass

        def draw(self, size, seed, scale):
            """As many rows as `size`."""

    assert list(find_undocumented_members(Sample)) == ["undocumented", "draw(scale)"]
