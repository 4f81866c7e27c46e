"""Verify: the delivery checklist, run on the files as they are on disk."""
