"""Sizes past which input is refused. Each is well above what surveys need."""

MESH_NODES = 500_000
REFINED_NODES, REFINED_UNKNOWNS = 10_000, 20_000  # of a default mesh and its fields, past which it is not refined
LATENT_UNKNOWNS = 2_000_000
FACTOR_BYTES = 16 * 2**30
SEASONS = 1_000
FORMULA_DEPTH = 30
FORMULA_CHARACTERS = 10_000
FIXED_COLUMNS = 2_000
MODEL_BYTES = 8 * 2**30
SAMPLING_SECONDS = 2 * 3600  # nominal, on one core, for the default method
