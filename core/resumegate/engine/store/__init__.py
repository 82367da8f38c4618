"""The databases, and the gate's tables in them."""
