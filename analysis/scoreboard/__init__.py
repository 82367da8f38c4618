"""The scoreboard: plain questions, answered for each framework with and without the gate."""
