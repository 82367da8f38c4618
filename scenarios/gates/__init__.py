"""The gates that a subject can be put behind. `table` lists them, and `opening` applies one."""
