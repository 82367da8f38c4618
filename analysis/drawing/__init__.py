"""What every kind draws its sections with."""
