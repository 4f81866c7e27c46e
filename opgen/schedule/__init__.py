"""How a program runs: which of its effects share a launch, and each launch's loops. Backends only print the result."""
