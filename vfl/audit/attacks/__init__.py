"""Attacks on a network's training. Each is a function of one `AttackerView`, and of what is `Known`.

An attack returns guesses, of which the scorer takes the best, or none where the view gives it no input.
"""
