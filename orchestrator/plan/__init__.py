"""From what the user wrote to the cells and trials of a run."""
