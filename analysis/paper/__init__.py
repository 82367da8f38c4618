"""Our measurements beside those of the paper."""
