"""A Sphinx extension that writes the API pages to docs/api/, as autodoc directives for hbnlib's public names.

The pages cover the exports of `hbnlib`, the members of its public modules, and the classes that they return.
Objects whose docstring starts with "Internal." are excluded.
"""

import inspect
import re
import sys
from annotationlib import Format, get_annotations
from pathlib import Path
from types import ModuleType
from typing import Any

from sphinx.application import Sphinx

import hbnlib as hb

INTERNAL_NAMES = {"resolve_prior", "resolve_score", "Constraints", "Scorer", "Sweeps"}  # called only by the library
RETURNED_SECTION = "Returned objects"


def collect_sections() -> dict[str, dict[str, Any]]:
    """Map each section title to its entries by name."""
    exported = {name: getattr(hb, name) for name in sorted(hb.__all__, key=str.casefold)}
    modules = {name: value for name, value in exported.items() if inspect.ismodule(value)}
    functions = {name: value for name, value in exported.items() if inspect.isfunction(value)}
    classes = {name: value for name, value in exported.items() if name not in modules | functions}
    sections = {"Functions": functions, "Classes": classes}
    sections |= {name: collect_module_entries(name, module) for name, module in modules.items()}
    documented = [value for entries in sections.values() for value in entries.values()]
    return sections | {RETURNED_SECTION: {cls.__name__: cls for cls in find_returned_classes(documented)}}


def collect_module_entries(prefix: str, module: ModuleType) -> dict[str, Any]:
    """Return the objects in `module.__all__`, or else the public functions and classes that `module` defines."""
    defined_names = [
        name for name, value in vars(module).items() if getattr(value, "__module__", None) == module.__name__
    ]
    names = getattr(module, "__all__", defined_names)
    entries = {}
    for name in (name for name in names if name[0] != "_" and name not in INTERNAL_NAMES):
        value = getattr(module, name)
        if not is_internal(value):
            entries[f"{prefix}.{name}"] = value
        if isinstance(value, ModuleType):
            entries |= collect_module_entries(f"{prefix}.{name}", value)
    return entries


def is_internal(value: Any) -> bool:
    return (value.__doc__ or "").startswith("Internal.")


def get_public_members(cls: type) -> dict[str, Any]:
    """Return the underlying function of each documented public method or property that `cls` itself defines."""
    functions = {}
    for name, member in vars(cls).items():
        function = next((getattr(member, key) for key in ("fget", "func", "__func__") if hasattr(member, key)), member)
        if inspect.isfunction(function) and function.__doc__ and name[0] != "_" and not is_internal(function):
            functions[name] = function
    return functions


def get_string_annotations(value: Any) -> dict[str, str]:
    return get_annotations(value, format=Format.STRING)


def find_returned_classes(documented: list[Any]) -> list[type]:
    """Return the hbnlib classes, not in `documented`, that its functions return or its classes refer to."""
    visited: list[Any] = list(documented)  # grows during iteration, which yields the transitive closure
    for value in visited:
        functions = []
        if inspect.isclass(value):
            functions.extend(get_public_members(value).values())
        elif inspect.isfunction(value):
            functions.append(value)
        hints = [(function.__module__, get_string_annotations(function).get("return")) for function in functions]
        if inspect.isclass(value):
            hints += [(value.__module__, hint) for hint in (*get_string_annotations(value).values(), value.__doc__)]
        for module, hint in hints:
            for identifier in re.findall(r"\b[A-Z]\w+", str(hint)):
                cls = vars(sys.modules[module]).get(identifier)
                is_library_class = (
                    inspect.isclass(cls) and cls.__module__.startswith("hbnlib.") and identifier not in INTERNAL_NAMES
                )
                if is_library_class and not (
                    issubclass(cls, Exception) or is_internal(cls) or any(cls is other for other in visited)
                ):
                    visited.append(cls)
    return sorted(visited[len(documented) :], key=lambda cls: cls.__name__)


def render_page(title: str, entries: dict[str, Any]) -> str:
    """Return the reStructuredText of one section: a summary table, and a directive for each entry."""
    is_module = title in hb.__all__
    heading = f"hb.{title}" if is_module else title
    paths = [f"{value.__module__ if title == RETURNED_SECTION else 'hbnlib'}.{name}" for name, value in entries.items()]
    blocks = [f"{heading}\n{'=' * len(heading)}"]
    if is_module:  # autosummary takes full paths only if no module is current
        blocks += [f".. automodule:: hbnlib.{title}", ".. currentmodule:: None"]
    blocks.append(".. autosummary::\n   :signatures: none\n\n" + "\n".join(f"   ~{path}" for path in paths))
    blocks += map(render_directive, paths, entries.values(), strict=True)
    return "\n\n".join(blocks) + "\n"


def render_directive(path: str, value: Any) -> str:
    if inspect.ismodule(value):
        return f".. automodule:: {path}"
    if inspect.isclass(value):
        members = ", ".join(get_public_members(value))
        return f".. autoclass:: {path}" + (f"\n   :members: {members}" if members else "")
    if callable(value):
        return f".. autofunction:: {path}"
    return f".. py:data:: {path}\n\n   ``{value!r}``"


def write_pages(app: Sphinx) -> None:
    """Write the pages that changed, so that Sphinx does not read the others again, and delete obsolete ones."""
    output_directory = Path(app.confdir, "api")
    output_directory.mkdir(exist_ok=True)
    pages = {
        output_directory / f"{title.lower().replace(' ', '-')}.rst": render_page(title, entries)
        for title, entries in collect_sections().items()
    }
    for path in set(output_directory.glob("*.rst")) - set(pages):
        path.unlink()
    for path, text in pages.items():
        if not path.exists() or path.read_text("utf-8") != text:
            path.write_text(text, "utf-8")


def clean_signature(
    app: Sphinx, kind: str, name: str, value: Any, options: Any, signature: str | None, returns: str | None
) -> tuple[str, None] | None:
    """Remove `**misplaced`, which only reports unknown keywords, and defaults that depend on the checkout."""
    if signature is None:
        return None
    return re.sub(r"<factory>|\w+Path\('[^']*'\)", "...", signature.replace(", **misplaced", "")), None


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-signature", clean_signature, priority=400)  # before numpydoc: the first result wins
    return {"parallel_read_safe": True}
