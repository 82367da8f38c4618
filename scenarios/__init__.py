"""What is run: scenario files and the subjects under test."""
