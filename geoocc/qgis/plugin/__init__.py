"""geoocc in the QGIS Processing Toolbox. It runs on QGIS's own Python, which may be as old as 3.9."""

from typing import Any


class PluginError(Exception):
    """A problem that the user can put right. The message says how."""


class Cancelled(Exception):
    """The user pressed Cancel."""


def classFactory(iface: Any) -> Any:
    """QGIS's entry point."""
    from .provider import Plugin

    return Plugin()
