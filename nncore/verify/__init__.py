"""Checks compiled code against the golden model, layer by layer and as a whole."""
