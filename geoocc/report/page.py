"""The report and the notebook's display, as HTML that needs no other file and runs no script."""

import base64
from functools import cache
from pathlib import PureWindowsPath
from typing import Any

import jinja2

from geoocc import progress
from geoocc.files import PathLike, staged_file
from geoocc.report.catalogue import SECTIONS
from geoocc.report.drawing import DPI, PAGE, Exhibit, number
from geoocc.report.methods import methods
from geoocc.report.subject import Subject
from geoocc.results.fit import Fit
from geoocc.results.sources import Sources
from geoocc.results.summary import METHOD_NAMES


def write_report(fit: Fit, path: PathLike, *, maps: PathLike | None = None) -> None:
    """Write the report, as one offline HTML file.

    Parameters
    ----------
    maps
        The folder of this fit's rasters. Without any, the pixels that the report shows are predicted afresh.
    """
    subject = Subject(fit, maps)
    layers = Sources.of(fit.model).files(range(len(fit.model.seasons)))
    with staged_file(path, inputs=[*fit.inputs, *layers]) as scratch:
        exhibits = {
            section: {name: exhibit for name, maker in makers.items() if (exhibit := maker(subject))}
            for section, makers in SECTIONS.items()
        }
        if "map" in exhibits["Maps"] or "mesh" in exhibits["Maps"]:  # Both show the sites already.
            del exhibits["Maps"]["sites"]
        sections: dict[str, list[dict[str, Any]]] = {}
        queue = [(section, name, exhibit) for section, named in exhibits.items() for name, exhibit in named.items()]
        for done, (section, name, exhibit) in enumerate(queue, 1):
            sections.setdefault(section, []).append(_drawn(name, exhibit))
            progress.report("Writing the report", done / len(queue))
        unmapped = subject.predicted if subject.atlas is None else ""
        page = _template("report.html").render(
            **_facts(subject), sections=sections, unmapped=unmapped, methods=methods(fit)
        )
        scratch.write_text(page, encoding="utf-8", errors="replace", newline="\n")


def notebook_html(fit: Fit) -> str:
    """The data, method, failed checks and estimates, as a fragment that takes its style from the notebook."""
    return _template("notebook.html").render(**_facts(Subject(fit)))


@cache
def _template(name: str) -> jinja2.Template:
    options: dict[str, Any] = {"undefined": jinja2.StrictUndefined, "trim_blocks": True, "lstrip_blocks": True}
    return jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, **options).get_template(name)


def _drawn(name: str, exhibit: Exhibit) -> dict[str, Any]:
    panels = [
        {
            "title": panel.title,
            "png": base64.b64encode(panel.png()).decode("ascii"),
            "width": int(panel.width * DPI),
            "height": int(panel.height * DPI),
        }
        for panel in exhibit.panels
    ]
    columns = round(PAGE / exhibit.panels[0].width)
    return {"name": name, "title": exhibit.title, "caption": exhibit.caption, "columns": columns, "panels": panels}


def _facts(subject: Subject) -> dict[str, Any]:
    record, model = subject.fit.record, subject.fit.model
    parts: dict[str, list[list[str]]] = {name: [] for name in model.parts}
    for row in subject.summary.to_dict("records"):
        show = model.plane.format if row["parameter"] == "range" and model.plane else number
        name = row["term"] if row["parameter"] == "coefficient" else f"{row['term']} {row['parameter']}"
        parts[row["part"]].append([name, *(show(row[key]) for key in ("median", "lower", "upper"))])
    return {
        # A report is passed on, and the folders on its author's computer are nobody else's business.
        "source": PureWindowsPath(record["data"]["source"]).name,
        "species": record.get("species", ""),
        "data": record["data"],
        "method": METHOD_NAMES[record["method"]],
        "formulas": record["formulas"],
        "checks": sorted(record["checks"], key=lambda check: check["passed"]),
        "failed": [check for check in record["checks"] if not check["passed"]],
        "unreliable": subject.failed.notice if subject.failed.computation else "",
        "parts": parts,
        "centre": "Median" if subject.bayesian else "Estimate",
        "interval": subject.interval,
        "equilibrium": record.get("equilibrium", {}).get("over_sites"),
        "version": record["versions"]["geoocc"],
    }
