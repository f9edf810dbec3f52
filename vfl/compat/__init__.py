"""What programs written against release 0.1.0 still need. Nothing here is for new code.

It lies below the packages that it adapts, and so reaches them only by name, when a released program asks.
"""
