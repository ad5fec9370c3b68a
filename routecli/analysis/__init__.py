"""Computation of results from ledgers: totals, confidence intervals, comparisons and gates."""
