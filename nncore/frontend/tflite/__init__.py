"""Reads TFLite and Circle models."""

from nncore.frontend.tflite.importer import load_tflite

__all__ = ["load_tflite"]
