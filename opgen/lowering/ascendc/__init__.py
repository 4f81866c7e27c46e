"""Ascend C: a recipe as operator folders of CANN's ops-nn."""
