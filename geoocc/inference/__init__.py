"""The engine: arrays in, posterior draws out. It knows nothing of GIS or of tables."""
