"""Recipes: the shapes of computation that opgen knows, and a spec resolved against one of them."""
