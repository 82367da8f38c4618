"""The part of the gate that knows no framework: leases, answers, calls, and their tables."""
