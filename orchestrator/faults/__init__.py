"""Faults, and the schedules that combine them."""
