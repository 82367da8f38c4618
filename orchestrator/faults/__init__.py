"""Faults. Each acts, proves that it landed, and heals. `table` lists them."""
