"""The supervisor of a host, and the removal of what a killed one leaves."""
