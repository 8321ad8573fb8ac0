"""Panels of a fixed size in inches. The page shows each alone, so that they reflow; `plot` sets them in one figure."""

from __future__ import annotations

import io
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from geoocc.gis.styles import INK
from geoocc.results.verdicts import FailedChecks

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

PAGE, DPI = 9.6, 180
HALF, THIRD, QUARTER = PAGE / 2, PAGE / 3, PAGE / 4
BLUE, PALE, GREY, RULE = "#2166ac", "#bcd7ea", "#5f6870", "#c9ced3"

_TITLE = 0.32
_FAILURE = "#b34700"
_NOTICE_LINE, _NOTICE_MARGIN, _NOTICE_LETTERS_PER_INCH = 0.16, 0.08, 12.5
_OTHER_SCRIPTS = ("Noto Sans CJK SC", "Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS")


@dataclass(frozen=True)
class Paper:
    """A panel's share of a figure, from its top left corner."""

    figure: Figure
    left: float = 0.0
    top: float = 0.0

    def axes(self, left: float, top: float, width: float, height: float) -> Axes:
        across, down = self.figure.get_size_inches()
        box = (self.left + left) / across, 1 - (self.top + top + height) / down, width / across, height / down
        axes = self.figure.add_axes(box)
        axes.tick_params(labelsize=9, length=2.5, width=0.6, pad=2, color=GREY, labelcolor=INK)
        axes.spines[:].set(linewidth=0.6, color=GREY)
        return axes

    def place(self, left: float, top: float) -> tuple[float, float]:
        """A point in inches from the figure's bottom left."""
        return self.left + left, self.figure.get_figheight() - self.top - top

    def text(self, left: float, top: float, words: str, **options: Any) -> None:
        self.figure.text(*self.place(left, top), words, transform=self.figure.dpi_scale_trans, **plain(**options))


@dataclass(frozen=True)
class Panel:
    title: str
    width: float
    height: float
    draw: Callable[[Paper], None]

    def png(self) -> bytes:
        figure, stream = _figure(self.width, self.height), io.BytesIO()
        self.draw(Paper(figure))
        figure.canvas.print_png(stream, pil_kwargs={"compress_level": 3})  # type: ignore[attr-defined]
        return stream.getvalue()


@dataclass(frozen=True)
class Exhibit:
    """Panels of one width that belong together, and the plain words that explain them."""

    title: str
    caption: str
    panels: Sequence[Panel]

    def figure(self, failed: FailedChecks) -> Figure:
        """All the panels, under a notice of any failed checks, since a figure is passed on without its report."""
        width = self.panels[0].width
        columns = min(round(PAGE / width), len(self.panels))
        rows = [self.panels[start : start + columns] for start in range(0, len(self.panels), columns)]
        heights = [_TITLE + max(panel.height for panel in row) for row in rows]
        notice = textwrap.wrap(failed.notice, int(columns * width * _NOTICE_LETTERS_PER_INCH))
        top = len(notice) * _NOTICE_LINE + 2 * _NOTICE_MARGIN if notice else 0.0
        figure = _figure(columns * width, top + sum(heights))
        if notice:
            _draw_notice(figure, notice, top, loud=bool(failed.computation))
        for number, row in enumerate(rows):
            for column, panel in enumerate(row):
                paper = Paper(figure, column * width, top + sum(heights[:number]) + _TITLE)
                paper.text(0.08, -0.06, shorten(panel.title, int(width * 11.5)), weight="bold", size=9.5)
                panel.draw(paper)
        return figure


def _draw_notice(figure: Figure, lines: Sequence[str], height: float, *, loud: bool) -> None:
    """Text across the top of a figure. A loud one is white on a coloured band."""
    from matplotlib.patches import Rectangle

    paper = Paper(figure)
    if loud:
        corner, width = paper.place(0, height), figure.get_figwidth()
        figure.add_artist(Rectangle(corner, width, height, color=_FAILURE, transform=figure.dpi_scale_trans))
    colour = "white" if loud else _FAILURE
    paper.text(_NOTICE_MARGIN, height / 2, "\n".join(lines), color=colour, va="center", gid="failed checks")


def chart(
    title: str, width: float, height: float, draw: Callable[[Axes], None], *, left: float = 0.6, below: float = 0.46
) -> Panel:
    """A panel that is one pair of axes, with margins in inches."""

    def on_paper(paper: Paper) -> None:
        axes = paper.axes(left, 0.1, width - left - 0.22, height - below - 0.1)
        axes.spines[["top", "right"]].set_visible(False)
        axes.locator_params(nbins=4 if width < HALF else 5, steps=[1, 2, 2.5, 5, 10])
        axes.xaxis.set_major_formatter(_tick)
        draw(axes)

    return Panel(title, width, height, on_paper)


def plain(**options: Any) -> dict[str, Any]:
    """Text properties under which `$x$` or `a_b` is shown as typed, whatever the user's Matplotlib settings."""
    return {"parse_math": False, "usetex": False, "family": _fonts(), "size": 9, "color": INK} | options


def label(axes: Axes, x: str = "", y: str = "") -> None:
    axes.set_xlabel(x, labelpad=3, **plain())
    axes.set_ylabel(y, labelpad=3, **plain())


def shorten(text: str, most: int) -> str:
    """The two ends of a long name, since names that share a stem differ at the end."""
    text = " ".join(text.split())
    return text if len(text) <= most else f"{text[: most // 2 - 1]}\N{HORIZONTAL ELLIPSIS}{text[-(most // 2) :]}"


def number(value: float, figures: int = 3) -> str:
    """A few significant figures, with no exponent unless the value is extreme."""
    rounded = float(f"{value:.{figures}g}") + 0.0
    text = f"{rounded:,.0f}" if 1000 <= abs(rounded) < 1e9 else f"{rounded:g}"
    return text.replace("-", "\N{MINUS SIGN}")


def _tick(value: float, _: float) -> str:
    return f"{round(value, 12) + 0.0:.7g}".replace("-", "\N{MINUS SIGN}")


def _figure(width: float, height: float) -> Figure:
    from matplotlib.backends.backend_agg import FigureCanvasAgg
    from matplotlib.figure import Figure

    figure = Figure(figsize=(width, height), dpi=DPI, facecolor="white")
    figure.set_layout_engine("none")
    return FigureCanvasAgg(figure).figure


@cache
def _fonts() -> list[str]:
    """Matplotlib's own font, then any installed one with the East Asian characters that it lacks."""
    from matplotlib.font_manager import get_font_names

    installed = get_font_names()
    return ["DejaVu Sans", *(name for name in _OTHER_SCRIPTS if name in installed)]
