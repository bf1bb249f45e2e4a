"""Kernel generators, and the printer that turns a schedule into C."""
