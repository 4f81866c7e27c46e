"""What the code that is printed from a formula calls, whatever its kernel language."""
