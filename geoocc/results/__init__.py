"""The fit, its file, and what is made from it: predictions, maps, zones, checks and scores."""
