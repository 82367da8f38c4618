"""How each kind of experiment is judged and drawn. `table` lists them."""
