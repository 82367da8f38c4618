"""What operators and timers do to stored runs."""
