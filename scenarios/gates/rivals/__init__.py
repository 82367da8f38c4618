"""Other makers' gates around an effect. Each is used as its own documentation advises."""
