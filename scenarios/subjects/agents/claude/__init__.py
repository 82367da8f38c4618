"""The Claude Agent SDK as a subject."""
