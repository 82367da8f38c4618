"""What workers hold, around any subject, in the experiments that measure cost."""
