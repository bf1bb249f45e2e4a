"""nncore turns a trained network into fast, small, verified C."""
