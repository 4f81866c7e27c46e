"""One YAML spec becomes a tested PyTorch operator package for every chip that it lists."""
