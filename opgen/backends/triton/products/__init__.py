"""Matrix products and attention in Triton."""
