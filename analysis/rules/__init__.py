"""The rules that judge every history, whatever its kind. `table` lists them."""
