"""The callback interface through which a live run reports progress and asks for confirmation."""

from routecli.results.live import CostEstimate, LiveRunResult


class LiveProgressListener:
    """The callbacks of a live run. This base class confirms every estimate and prints nothing."""

    def confirm_estimate(self, estimate: CostEstimate) -> bool:
        """Return whether to send the calls in `estimate`.

        This is called before the first call, and before calling a model in no earlier estimate.
        """
        return True

    def on_progress(self, completed_count: int, pending_count: int, spent_usd: float) -> None:
        """Receive the run's totals. `pending_count` covers queued and in-flight calls."""

    def on_interrupt(self, in_flight_count: int) -> None:
        """Handle the first Ctrl-C, after which the run waits for `in_flight_count` calls."""

    def on_finish(self, result: LiveRunResult) -> None:
        """Receive the `result`, also when an error ends the run after a completed call."""
