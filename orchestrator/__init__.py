"""How it is run: the command line, scenario parsing, planning and the experiment kinds."""
