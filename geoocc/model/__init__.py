"""Formulas, terms and priors: what turns surveys and layers into the engine's input."""
