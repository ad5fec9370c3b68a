"""Search for the best policy, and evaluate the search by nested cross-validation."""
