"""The host side of each recipe: which calls a kernel can serve, and what their results look like."""
