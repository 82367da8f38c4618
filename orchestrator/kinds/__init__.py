"""The kinds of experiment: the keys and the protocol of each. `table` lists them."""
