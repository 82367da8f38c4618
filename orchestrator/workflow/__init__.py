"""What is known of a workflow, and how a client takes a run through it."""
