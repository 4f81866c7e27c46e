"""The checks and measurements behind each operator's `test/` and `script/` folders."""
