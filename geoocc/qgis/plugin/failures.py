"""How the layer tree shows the checks that a fit failed."""

from __future__ import annotations

from collections.abc import Sequence

# As in geoocc.results.verdicts, which QGIS's Python cannot import.
COMPUTATION = ("convergence", "approximation")
FIELD, TAG = "failed_checks", "GEOOCC_FAILED_CHECKS"


def parse(value: object) -> list[str]:
    """The names in a raster's tag or a feature's field, either of which may be absent or null."""
    if not isinstance(value, str) or value in ("", "none"):
        return []
    return value.split(", ")


def counted(name: str, failed: int) -> str:
    """A name, followed by the number of failed checks if there are any."""
    if not failed:
        return name
    checks = "check" if failed == 1 else "checks"
    return f"{name} ({failed} failed {checks})"


def layer_name(title: str, failed: Sequence[str], *, grouped: bool) -> str:
    """A failed computation marks the layer itself, and so any printed legend. A group counts the other failures."""
    if any(name in COMPUTATION for name in failed):
        title = f"UNRELIABLE: {title}"
    return title if grouped else counted(title, len(failed))


def abstract(failed: Sequence[str]) -> str:
    """For the layer's metadata, which QGIS shows as its tooltip."""
    return f"From a fit that failed these checks: {', '.join(failed)}. Its report gives advice."
