"""One loss a module, over pure target functions."""
