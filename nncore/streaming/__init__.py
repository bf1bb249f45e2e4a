"""Streaming as users meet it: the options, sequences cut into pulses, and the session."""
