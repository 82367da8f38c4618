"""Reading where a run stands from what is stored."""
