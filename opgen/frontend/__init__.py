"""From a formula's torch text to programs in the IR, forward and backward. The text is parsed and never run."""
