"""Rendering of an executed notebook as a self-contained HTML page, without code cells or scripts."""

from html import escape

from nbconvert import HTMLExporter
from nbformat import NotebookNode

from hbnlib.plots.figures import inline_svg_images

_PAGE_TEMPLATE = """<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>
body {{ font: 16px/1.55 system-ui, sans-serif; color: #262626; max-width: 54rem; margin: 2rem auto; padding: 0 1rem }}
li {{ margin: .35rem 0 }}
h2 {{ margin-top: 2.2rem; padding-bottom: .2rem; border-bottom: 1px solid #ddd; font-size: 1.3rem }}
.output_subarea {{ margin: .8rem 0 }}
.output_subarea:has(table) {{ overflow-x: auto }}
.figure {{ width: max-content; max-width: calc(100vw - 3rem); position: relative; left: 50%; translate: -50%;
  border: 1px solid #ddd }}
.figure svg {{ display: block }}
pre {{ font: inherit; white-space: pre-wrap; overflow-wrap: anywhere; margin: 0; padding: .4rem .8rem;
  background: #f3f8fc; border-left: 3px solid #0072b2 }}
img {{ max-width: 100%; height: auto }}
table {{ border: 0; border-collapse: collapse; font-size: .88rem; font-variant-numeric: tabular-nums }}
table.dataframe th, table.dataframe td {{ border: 0; padding: .2rem .7rem; text-align: left !important }}
table.dataframe td {{ word-break: keep-all }}
thead {{ border-bottom: 1px solid #595959 }}
tbody tr:nth-child(even) {{ background: #f6f6f6 }}
@media print {{
  body {{ font-size: 11pt; max-width: none; margin: 0; padding: 0 }}
  h2 {{ break-after: avoid }}
  tr, .figure {{ break-inside: avoid }}
  .output_subarea:has(table) {{ overflow: visible }}
  td {{ overflow-wrap: break-word }}
  .figure {{ width: auto; max-width: none; position: static; translate: none; border: 0;
    overflow: visible !important; max-height: none !important }}
  .figure svg {{ max-width: 100%; max-height: 95vh; height: auto }}
}}
</style>
</head>
<body>
{body}
</body>
</html>
"""


def render_html_page(notebook: NotebookNode, title: str) -> str:
    """Render `notebook` as HTML, omitting the cells tagged `notebook-only`.

    The basic template is used because nbconvert's full templates fetch scripts from the web.
    """
    visible_cells = [cell for cell in notebook.cells if "notebook-only" not in cell.metadata.get("tags", ())]
    for index, cell in enumerate(visible_cells):
        if "outputs" in cell:
            # Python warnings contain paths and code. `Report.cautions` has the warnings meant for the reader.
            outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
            visible_cells[index] = NotebookNode(cell, outputs=outputs)
    exporter = HTMLExporter(
        template_name="basic",
        exclude_input=True,
        exclude_input_prompt=True,
        exclude_output_prompt=True,
        exclude_anchor_links=True,
    )
    body, _ = exporter.from_notebook_node(NotebookNode(notebook, cells=visible_cells))
    return _PAGE_TEMPLATE.format(title=escape(title), body=inline_svg_images(body))
