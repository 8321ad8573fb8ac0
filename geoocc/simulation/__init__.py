"""Simulated surveys with a known truth, on a simulated island: the demo, the examples, and tests of a design."""

from geoocc.simulation.scenarios import MODELS
from geoocc.simulation.survey import Simulation, simulate, write_demo

__all__ = ["MODELS", "Simulation", "simulate", "write_demo"]
