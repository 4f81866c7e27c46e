"""The launches of matrix products and attention."""
