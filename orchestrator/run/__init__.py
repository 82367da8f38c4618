"""Runs a scenario, the paper or a check into a run folder."""
