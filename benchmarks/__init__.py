"""Speed and accuracy benchmarks. `make bench` runs all of them."""
