"""Boosted trees on secret shares, at P3 and P4.

All arithmetic is exact, on whole numbers, so a run grows the same trees under every back end.
"""
