"""Occupancy maps with honest uncertainty, from species surveys and GIS layers."""

__version__ = "0.1.0"
