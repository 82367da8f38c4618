"""What it means: history records, pure checkers, statistics, figures and the report."""
