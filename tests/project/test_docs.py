"""The manual: the Python blocks of each page run in an empty directory, links resolve, and formulas convert."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
PYTHON_BLOCK_PATTERN = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if PYTHON_BLOCK_PATTERN.search(page.read_text("utf-8"))], ids=get_page_id
)
def test_python_blocks_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    plt.switch_backend("agg")
    text = page.read_text("utf-8")
    namespace = {"__name__": "__main__"}
    for block in PYTHON_BLOCK_PATTERN.finditer(text):
        # Leading blank lines make a traceback point at the page's own line.
        padding = "\n" * text.count("\n", 0, block.start(1))
        exec(compile(padding + block[1], str(page), "exec"), namespace)
    plt.close("all")


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_relative_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize(
    ("latex", "expected"),
    [
        (r"x \tag{6}", "<mtext>(6)</mtext>"),
        (r"x, \dots", "…"),
        (r"\tfrac12 \ln N", "<mn>1</mn><mn>2</mn></mfrac>"),
        (r"\bar N_k", "</mover><mi>k</mi></msub>"),
    ],
)
def test_convert_formula_with_latex_that_docutils_misreads(latex, expected):
    convert_formula = runpy.run_path(ROOT / "docs" / "_extensions" / "mathml.py")["convert_formula"]
    assert expected in re.sub(r"\s|</?mrow>", "", convert_formula(latex, is_block=True))
