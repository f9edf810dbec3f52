"""Secure aggregation: pairwise masks, sums that survive dropouts, and Shamir's sharing."""
