"""Convert raw batches to validated Arrow tables of tasks and calls, without their text."""
