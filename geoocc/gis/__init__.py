"""Coordinate systems, meshes, regions and rasters."""
