"""Inference for the predictors that `optimize` trains. It needs no machine learning library."""
