"""Figure creation and reproducible export to SVG, HTML and PNG.

SVG keeps text as text, so a browser renders it with its own fonts. In HTML a large figure scrolls at full size.
"""

import io
import os
import re
import warnings
from base64 import b64decode, b64encode
from contextlib import AbstractContextManager
from math import ceil
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from hbnlib.utils.atomic_write import write_atomically

_MAX_FIGURE_INCHES = 30.0  # per side; a larger graph is scaled down, except in SVG
_AXES_PADDING_INCHES = np.array([[-0.05, -0.05], [0.05, 0.3]])  # includes space for a title that is set later

# The SVG is embedded as an image, because Jupyter strips inline SVG from the HTML of an untrusted notebook.
_CONTAINER_TEMPLATE = '<div class="figure" style="overflow: auto; max-height: 90vh">{}</div>'
_IMAGE_TEMPLATE = '<img alt="A graph" style="max-width: none" src="data:image/svg+xml;base64,{}">'
_SVG_IMAGE_PATTERN = re.compile(r'<img [^>]*src="data:image/svg\+xml;base64,([^"]*)"[^>]*>')
_SVG_RC_PARAMS = {"svg.fonttype": "none", "svg.hashsalt": "hbnlib"}  # a fixed salt makes element IDs reproducible


class GraphFigure(Figure):
    """A figure that a notebook displays through `html`."""

    svg_scale = 1.0  # restores the full size of a graph that was scaled down

    def draw(self, renderer: RendererBase) -> None:
        with _suppress_font_warnings():  # a notebook renders each figure before displaying it
            super().draw(renderer)

    def resize_to_contents(self, ax: Axes) -> None:
        """Enlarge the figure to fit the title and legend of `ax`. A layout engine would shrink `ax` instead."""
        with _suppress_font_warnings():
            boxes = [artist.get_window_extent() for artist in (ax.title, ax.get_legend()) if artist is not None]
        axes_box = ax.bbox.frozen()
        figure_box = Bbox.union(
            [Bbox(axes_box.get_points() + _AXES_PADDING_INCHES * self.dpi), *(box.padded(4) for box in boxes)]
        )
        self.set_size_inches(figure_box.width / self.dpi, figure_box.height / self.dpi)
        ax.set_position(Bbox((axes_box.get_points() - figure_box.p0) / figure_box.size))

    def _ipython_display_(self) -> None:
        from IPython.display import display

        display({"text/html": html(self), "text/plain": "<Figure>"}, raw=True)


class GraphAxes(Axes):
    """Axes that display their figure instead of their repr when they are the value of a notebook cell."""

    def _ipython_display_(self) -> None:
        self.figure._ipython_display_()  # type: ignore[union-attr]


def create_subplots(inches: tuple[float, float], panel_count: int = 1, column_count: int = 1) -> list[Axes]:
    """`panel_count` Axes in rows of `column_count`, in a new figure of size `inches`."""
    figure = plt.figure(figsize=inches, layout="constrained", FigureClass=GraphFigure)
    grid = figure.add_gridspec(ceil(panel_count / column_count), column_count)
    return [figure.add_subplot(grid[i], axes_class=GraphAxes) for i in range(panel_count)]


def create_graph_axes(inches: np.ndarray) -> Axes:
    """Create Axes that fill a new figure of size `inches`, scaled down to at most _MAX_FIGURE_INCHES per side."""
    svg_scale = max(1.0, inches.max() / _MAX_FIGURE_INCHES)
    figure = plt.figure(figsize=tuple(inches / svg_scale), layout="none", FigureClass=GraphFigure)
    assert isinstance(figure, GraphFigure)
    figure.svg_scale = svg_scale
    return figure.add_axes((0, 0, 1, 1), axes_class=GraphAxes)


def _suppress_font_warnings() -> AbstractContextManager[object]:
    """Suppress matplotlib's missing-glyph warnings, which do not apply to text that a browser renders."""
    return warnings.catch_warnings(action="ignore", category=UserWarning)


def svg(picture: Figure | Axes) -> str:
    """Render a figure as SVG at full size, with labels as text elements, and close it.

    Parameters
    ----------
    picture
        A figure, or axes in it.

    Returns
    -------
    str
        An `<svg>` element, to write to a file as UTF-8 or to put in a page.

    Examples
    --------
    >>> from hbnlib.plots import graph
    >>> ">rain</text>" in svg(graph([("rain", "wet")]))
    True
    """
    figure = picture.get_figure(root=True)
    assert figure is not None
    inches = figure.get_size_inches()
    buffer = io.StringIO()
    figure.set_size_inches(tuple(inches * getattr(figure, "svg_scale", 1)), forward=False)
    with plt.rc_context(_SVG_RC_PARAMS), _suppress_font_warnings():  # type: ignore[arg-type]
        metadata = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        figure.savefig(buffer, format="svg", bbox_inches="tight", facecolor="white", metadata=metadata)
    figure.set_size_inches(tuple(inches), forward=False)
    plt.close(figure)
    text = buffer.getvalue()
    return text[text.index("<svg") :]


def html(picture: Figure | Axes) -> str:
    """Render a figure as SVG in a scrollable container, and close it so that a notebook does not display it twice.

    Parameters
    ----------
    picture
        A figure, or axes in it.

    Returns
    -------
    str
        One HTML element, without scripts or external resources.

    Examples
    --------
    >>> from hbnlib.plots import graph
    >>> html(graph([("rain", "wet")])).startswith("<div")
    True
    """
    return _CONTAINER_TEMPLATE.format(_IMAGE_TEMPLATE.format(b64encode(svg(picture).encode()).decode()))


def inline_svg_images(page: str) -> str:
    """Replace each base64 SVG image in `page` with inline SVG, so that a browser can search its labels."""
    return _SVG_IMAGE_PATTERN.sub(lambda image: b64decode(image[1]).decode(), page)


def save(picture: Figure | Axes, folder: str | os.PathLike[str] | None, name: str) -> None:
    """Write a figure to `folder/name.png`.

    Parameters
    ----------
    picture
        A figure, or axes in it.
    folder
        The output directory, which is created if necessary. With None, nothing is written.
    name
        The file name, without the extension.

    Examples
    --------
    >>> import tempfile
    >>> from hbnlib.plots import graph
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     save(graph([("rain", "wet")]), directory, "garden")
    ...     os.listdir(directory)
    ['garden.png']
    """
    if not isinstance(picture, Figure | Axes):
        type_name = type(picture).__name__
        raise ValueError(f"plots.save takes a figure or its axes, not {type_name}. For a table, call hb.save_table.")
    if folder is None:
        return
    Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
    with write_atomically(Path(folder, f"{name}.png")) as temporary_path:
        temporary_path.write_bytes(_render_png(picture, dpi=150))


def png(axes: Axes) -> bytes:
    """Render a figure as PNG, and close it.

    Parameters
    ----------
    axes
        The axes that a plot function returned.

    Returns
    -------
    bytes
        The image at 100 dpi. A character missing from all installed fonts is drawn as a box, which `svg` avoids.

    Examples
    --------
    >>> from hbnlib.plots import graph
    >>> png(graph([("rain", "wet")]))[1:4]
    b'PNG'
    """
    content = _render_png(axes, dpi=100)
    plt.close(axes.get_figure(root=True))
    return content


def _render_png(figure_or_axes: Figure | Axes, dpi: int) -> bytes:
    figure = figure_or_axes.get_figure(root=True)
    assert figure is not None
    buffer = io.BytesIO()
    # Omit matplotlib's version from the metadata, so that identical images give identical files.
    figure.savefig(buffer, format="png", dpi=dpi, bbox_inches="tight", facecolor="white", metadata={"Software": None})
    return buffer.getvalue()
