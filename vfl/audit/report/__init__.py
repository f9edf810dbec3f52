"""Audits as a terminal table, and as one page for a risk officer."""
