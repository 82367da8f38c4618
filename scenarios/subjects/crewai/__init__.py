"""CrewAI as a subject."""
