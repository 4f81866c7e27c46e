# Chinese for each English message. `{name}` stands for a value, and `{1}`, `{2}`, ... for the tags of a template.
# tests/test_translation.py prints the lines that are missing here, and those that nothing uses.
Operators: 算子
