"""What the user's code finds around it in a worker."""
