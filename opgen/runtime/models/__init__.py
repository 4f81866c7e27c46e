"""A workspace's operators in a whole model: `register_all`, and `patch` for the layers of transformers."""
