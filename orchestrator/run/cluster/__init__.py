"""Runs the trials of a run on the workers of a Dask scheduler."""
