"""Decides the order of the layers and where in memory everything lies."""

from nncore.plan.isolate import isolate
from nncore.plan.memory import plan_memory

__all__ = ["isolate", "plan_memory"]
