"""Estimates, intervals and models."""
