"""The frozen records that describe a chip, and that the compiler's stages hand to each other."""

from nncore.target.checker import Signature, TypeChecker
from nncore.target.kernel import Choice, Code, Context, Declined, Goal, Helper, Kernel, Layer
from nncore.target.program import Program, Slot
from nncore.target.schedule import Buffer, Schedule, Step
from nncore.target.target import Target

__all__ = [
    "Buffer",
    "Choice",
    "Code",
    "Context",
    "Declined",
    "Goal",
    "Helper",
    "Kernel",
    "Layer",
    "Program",
    "Schedule",
    "Signature",
    "Slot",
    "Step",
    "Target",
    "TypeChecker",
]
