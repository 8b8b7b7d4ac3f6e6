"""`hb.load`: reading a network from a file."""

import os

from hbnlib.api.network import Network
from hbnlib.io.networks import files
from hbnlib.timeseries.dynamic_network import TimedNetwork


def load(path: str | os.PathLike[str]) -> Network:
    """Read a network from a file. Its content is never executed as code.

    Parameters
    ----------
    path
        A .json, .bif, .net, .xdsl, or .xmlbif (also .bifxml, .xml) file, which may end in .gz as well.

    Returns
    -------
    Network

    Raises
    ------
    ValueError
        If the file is corrupt, or was written by a newer version of hbnlib.

    Examples
    --------
    >>> import tempfile
    >>> import hbnlib as hb
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     hb.datasets.network("asia").save(f"{directory}/asia.json")
    ...     load(f"{directory}/asia.json")
    <Network: 8 nodes, 8 arcs, 18 parameters>
    """
    parts = files.load_network(path)
    network_class = TimedNetwork if parts.timing else Network
    return network_class.from_parts(parts)
