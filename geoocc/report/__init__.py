"""Figures of a fit, and the offline HTML report that explains them."""

from geoocc.report.catalogue import plot
from geoocc.report.page import notebook_html, write_report

__all__ = ["notebook_html", "plot", "write_report"]
