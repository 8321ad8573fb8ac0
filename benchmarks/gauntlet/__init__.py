"""Random occupancy studies with known truths, fitted and scored. `benchmarks/README.md` describes them."""

from benchmarks.gauntlet.plans import plan_study
from benchmarks.gauntlet.scoring import run_study
from benchmarks.gauntlet.studies import build_study

__all__ = ["build_study", "plan_study", "run_study"]
