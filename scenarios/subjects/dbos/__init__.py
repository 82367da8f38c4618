"""DBOS as a subject."""
