"""The QGIS plugin: its source in `plugin`, which imports nothing from geoocc, and `packaging`, which zips it."""
