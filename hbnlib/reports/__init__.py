"""The analysis of one data file, shared by the report notebook and the command line."""

from hbnlib.reports.formatting import plain
from hbnlib.reports.report import Report
from hbnlib.reports.settings import Settings

__all__ = ["Report", "Settings", "plain"]
