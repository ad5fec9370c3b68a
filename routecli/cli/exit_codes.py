"""The nonzero exit codes of the command line."""

EXIT_FAILED = 1  # A gate, `verify` or `check` failed, or `optimize` found no feasible policy.
EXIT_INVALID_INPUT = 2  # Invalid usage or input.
EXIT_STOPPED_EARLY = 3  # A live run ended before it made all the required API calls.
