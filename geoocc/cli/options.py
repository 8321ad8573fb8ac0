"""The application, and the arguments that several commands share."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand, TyperGroup

import geoocc
from geoocc.errors import GeooccError

_ORDER = "demo init check fit map run cv compare zones mesh extract neighbours simulate qgis-plugin"


class _InWorkingOrder(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return _ORDER.split()


app = typer.Typer(
    cls=_InWorkingOrder,
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"geoocc {geoocc.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool, Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Occupancy maps with honest uncertainty, from species surveys and GIS layers. Try: geoocc demo"""


class WithOptionalBlocks(TyperCommand):
    """Lets `--blocks` come with or without a size, which typer cannot declare."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        size = re.compile(r"[-+]?[\d.,]+([eE][-+]?\d+)?\s*[A-Za-z -]*|auto")
        filled = [
            "--blocks=auto" if word == "--blocks" and not size.fullmatch(following) else word
            for word, following in zip(args, [*args[1:], ""], strict=False)
        ]
        return super().parse_args(ctx, filled)


ProjectFile = Annotated[Path, Argument(metavar="PROJECT", help="The project file, or its folder.")]
ModelFile = Annotated[Path, Argument(metavar="MODEL", help="A model.geoocc file, or its results folder.")]
Results = Annotated[
    Path | None, Option("--out", metavar="DIR", help="The results folder. Default: results beside the project file.")
]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A Dask scheduler. Default: this computer's cores.")]
Species = Annotated[str | None, Option(metavar="NAME", help="Take this as `detections`, in place of the project's.")]
Seasons = Annotated[
    list[str] | None,
    Option("--season", "--seasons", metavar="SEASON", help="A season; repeat for more. Later ones are forecasts."),
]
Change = Annotated[tuple[str, str] | None, Option(metavar="FROM TO", help="Two seasons to compare.")]
Scenario = Annotated[
    list[str] | None, Option("--covariate", metavar="NAME=PATH", help="Swap a layer for a scenario; repeat for more.")
]
XColumn = Annotated[str | None, Option("--x", metavar="COLUMN", help="A plain table's eastings or longitudes.")]
YColumn = Annotated[str | None, Option("--y", metavar="COLUMN", help="A plain table's northings or latitudes.")]
Crs = Annotated[str | None, Option("--crs", metavar="CRS", help="The CRS of inputs that have none, or 'local'.")]


def pairs(option: str, items: list[str] | None) -> dict[str, str]:
    """The NAME=VALUE items of a repeated option."""
    found: dict[str, str] = {}
    for item in items or []:
        name, _, value = (piece.strip() for piece in item.partition("="))
        if not (name and value):
            raise GeooccError(f"{option} takes a covariate's name, then = and a value, but was given '{item}'.")
        if name in found:
            raise GeooccError(f"{option} names '{name}' twice. Give it once.")
        found[name] = value
    return found
