"""Analyses of recorded spend for `routecli report`: months, attribution, cache, conversations."""
