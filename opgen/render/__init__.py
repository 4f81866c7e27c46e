"""Rendering: lowered operators to the text of their files. Nothing here touches the disk, templates aside."""
