"""A workspace on disk: its settings and specs, and the planned, atomic writing of what they yield."""
