"""The plugin as the zip file that QGIS installs."""

import json
import sys
import zipfile
from pathlib import Path

from geoocc import __version__
from geoocc.errors import GeooccError
from geoocc.files import PathLike, staged_file
from geoocc.qgis.plugin.program import RECORD

# Not "geoocc": QGIS puts plugins first on its module path, where that name would hide the library.
PLUGIN = "geoocc_qgis"

_METADATA = f"""\
[general]
name=geoocc
version={__version__}
description=Occupancy maps with honest uncertainty, from species surveys and GIS layers
about=Adds geoocc to the Processing Toolbox. The work is done by the geoocc program, which is installed separately.
author=The geoocc project
email=
qgisMinimumVersion=3.34
qgisMaximumVersion=4.99
supportsQt6=True
hasProcessingProvider=yes
category=Analysis
icon=icon.svg
tags=occupancy,species,ecology,wildlife,bayesian
"""


def write_plugin(zip_path: PathLike) -> Path:
    """Write the installable plugin, and return its path. It looks for geoocc first in this Python installation."""
    target = Path(zip_path).expanduser()
    if target.suffix.lower() != ".zip":
        raise GeooccError(f"QGIS installs plugins from zip files, so {target} needs a name that ends in .zip.")
    source = Path(__file__).with_name("plugin")
    files = {path.name: path.read_bytes() for path in source.iterdir() if path.suffix in (".py", ".svg")}
    installation = {"program": sys.executable, "package": str(Path(__file__).parents[1])}
    files |= {"metadata.txt": _METADATA.encode(), RECORD: json.dumps(installation).encode()}
    with staged_file(target) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        for name, content in sorted(files.items()):
            entry = zipfile.ZipInfo(f"{PLUGIN}/{name}")
            entry.external_attr = 0o100644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return target
