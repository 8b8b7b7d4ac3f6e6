"""The shared style of all figures, with Okabe and Ito's colorblind-safe palette."""

from functools import cache
from typing import Any

import matplotlib as mpl
from matplotlib.font_manager import fontManager
from matplotlib.rcsetup import cycler

COLOURS = {
    "blue": "#0072B2",
    "red": "#D55E00",
    "green": "#009E73",
    "orange": "#E69F00",
    "purple": "#CC79A7",
    "sky": "#56B4E9",
    "grey": "#7F7F7F",
}
TEXT_COLOR = "#262626"

_EAST_ASIAN_FONTS = (
    "Noto Sans CJK SC",
    "Noto Sans CJK JP",
    "Source Han Sans SC",
    "PingFang SC",
    "Hiragino Sans GB",
    "Microsoft YaHei",
    "WenQuanYi Micro Hei",
    "WenQuanYi Zen Hei",
    "Arial Unicode MS",
)


@cache
def get_font_families() -> tuple[str, ...]:
    """Return the font fallback list: matplotlib's bundled font, the installed CJK fonts, and a generic family.

    The generic family is for a browser that has none of the others.
    """
    installed = set(fontManager.get_font_names())
    return ("DejaVu Sans", *(name for name in _EAST_ASIAN_FONTS if name in installed), "sans-serif")


def get_literal_text_options() -> dict[str, Any]:
    """Return the matplotlib text options that render user text literally: with font fallback, and without mathtext."""
    return {"parse_math": False, "usetex": False, "family": list(get_font_families())}


def use_style() -> None:
    """Set matplotlib's global `rcParams` to the style of the notebooks.

    Examples
    --------
    >>> with mpl.rc_context():
    ...     use_style()
    ...     mpl.rcParams["axes.spines.top"]
    False
    """
    mpl.rcParams.update(
        {
            "figure.figsize": (6.4, 3.6),
            "figure.dpi": 100,
            "figure.constrained_layout.use": True,
            "font.family": list(get_font_families()),
            "font.size": 10,
            "text.color": TEXT_COLOR,
            "axes.prop_cycle": cycler(color=list(COLOURS.values())),
            "axes.titlesize": 11,
            "axes.spines.top": False,
            "axes.spines.right": False,
            "axes.edgecolor": "#595959",
            "axes.axisbelow": True,
            "axes.grid": True,
            "axes.grid.axis": "y",
            "grid.color": "#E8E8E8",
            "image.cmap": "cividis",
            "legend.frameon": False,
            "legend.fontsize": 9,
            "lines.linewidth": 1.8,
            "lines.markersize": 5,
            "xtick.labelsize": 9,
            "ytick.labelsize": 9,
        }
    )
