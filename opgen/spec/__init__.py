"""Specs and platform profiles: YAML text to frozen models, with every error at its line."""
