"""The exhaustive search: every order in which two racers can take their steps."""
