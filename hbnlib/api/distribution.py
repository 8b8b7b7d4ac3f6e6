"""The distribution of a continuous variable, as a query returns it."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from hbnlib.inference.distribution import Marginals

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Draws that descend from one particle are correlated, which affects a density estimate more than a mean.
_DENSITY_DESIGN_EFFECT = 4


class Distribution:
    """The distribution of a continuous node, in its column's units. `Network.query` returns one.

    Attributes
    ----------
    name
        The node.
    error : float
        The standard error of the mean if it was sampled. It is 0 for a closed form and for quadrature.

    Examples
    --------
    >>> import hbnlib as hb
    >>> net = hb.fit([("age", "glucose")], hb.datasets.pima(gaps=True).dropna(), nodes="linear")
    >>> glucose = net.query("glucose", evidence={"age": 40})
    >>> round(glucose.mean(), 1), round(glucose.quantile(0.9), 1), round(glucose.cdf(100), 2)
    (132.1, 169.3, 0.13)
    """

    def __init__(self, name: Hashable, marginal: Marginals) -> None:
        self.name = name
        self.error = float(marginal.standard_errors[0])
        self._marginal = marginal

    def mean(self) -> float:
        """Return the expected value."""
        return float(self._marginal.means[0])

    def std(self) -> float:
        """Return the standard deviation."""
        return float(self._marginal.stds[0])

    def quantile(self, level: ArrayLike = 0.5) -> Any:
        """Return the quantile at probability `level`, which is a number or an array."""
        levels = np.asarray(level, float)
        if not ((levels > 0) & (levels < 1)).all():
            raise ValueError(f"level must be above 0 and below 1, not {level!r}.")
        return _reshape_like(self._marginal.compute_quantiles(levels.ravel()), levels)

    def cdf(self, value: ArrayLike) -> Any:
        """Return the probability that the node is at most `value`, which is a number or an array."""
        values = np.asarray(value, float)
        return _reshape_like(self._marginal.compute_cdfs(values.ravel()), values)

    def plot(self, ax: Axes | None = None, **options: Any) -> Axes:
        """Plot the density on `ax`, with the central 90% shaded. The `options` are `label` and `color`."""
        from hbnlib.plots.distributions import plot_density

        effective_size = np.inf
        if self.error:
            effective_size = min(self._marginal.values.size, (self.std() / self.error) ** 2) / _DENSITY_DESIGN_EFFECT
        return plot_density(self.name, self.quantile, self.cdf, effective_size, ax=ax, **options)

    def __repr__(self) -> str:
        return f"<Distribution of {self.name!r}: {self._format_summary()}>"

    def _format_summary(self) -> str:
        """Format the statistics with the decimals that give the standard deviation three significant digits."""
        decimals = 2 - int(np.floor(np.log10(self.std() or abs(self.mean()) or 1)))
        value_format = error_format = ".4g"
        if abs(decimals) < 12:
            value_format = f",.{max(0, decimals)}f"
            error_format = f",.{max(0, decimals) + 1}f"
        statistics = (self.mean(), self.std(), *self.quantile([0.05, 0.95]))
        mean, std, low, high = (format(statistic, value_format) for statistic in statistics)
        error = f" (sampling error {self.error:{error_format}})" if self.error > 0 else ""
        return f"mean {mean}{error}, sd {std}, 90% from {low} to {high}"

    def _repr_png_(self) -> bytes:
        from hbnlib import plots

        ax = self.plot()
        ax.set_title(self._format_summary(), fontsize="medium")
        return plots.png(ax)


def _reshape_like(results: np.ndarray, arguments: np.ndarray) -> np.ndarray | float:
    """Give `results` the shape of `arguments`, or return a float if `arguments` is a scalar."""
    return results.reshape(arguments.shape) if arguments.ndim else float(results[0, 0])
