"""Follows schedules. A race, a named fault, a probe and a search are each one of these."""
