"""What trials work with: cells, workers, calls and the ledger."""
