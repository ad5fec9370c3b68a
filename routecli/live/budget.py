"""A hard spending limit: each call's maximum cost is reserved before the call is sent."""

from collections import defaultdict

from routecli.live.call_request import CallRequest
from routecli.policy.endpoint import Endpoint


class Budget:
    """The spending and the open reservations of one run.

    Attributes:
        limit_usd: The spending limit.
        spent_usd: The cost of the completed calls.
        unconfirmed_usd: The maximum cost of the calls that failed but may have been billed.
    """

    def __init__(self, limit_usd: float) -> None:
        self.limit_usd = limit_usd
        self.spent_usd = 0.0
        self.unconfirmed_usd = 0.0
        self._reserved_usd: dict[CallRequest, float] = {}
        # Above 1 for a server that has billed more than the maximum, as by ignoring `max_tokens`.
        self._overrun_factors: dict[Endpoint, float] = defaultdict(lambda: 1.0)

    @property
    def remaining_usd(self) -> float:
        reserved_usd = sum(self._reserved_usd.values())
        return self.limit_usd - self.spent_usd - self.unconfirmed_usd - reserved_usd

    def get_max_cost_usd(self, call: CallRequest) -> float:
        """Return the maximum cost of `call`, scaled by its endpoint's largest overrun."""
        return call.max_cost_usd * self._overrun_factors[call.endpoint]

    def can_afford_call(self, call: CallRequest) -> bool:
        """Return whether the maximum cost of `call` would fit if no other call were in flight."""
        return self.get_max_cost_usd(call) <= self.limit_usd - self.spent_usd - self.unconfirmed_usd

    def has_reservation(self, call: CallRequest) -> bool:
        return call in self._reserved_usd

    def cancel_reservation(self, call: CallRequest) -> None:
        """Cancel any reservation for `call`, which is not in flight."""
        self._reserved_usd.pop(call, None)

    def try_reserve_cost(self, call: CallRequest) -> bool:
        """Reserve the maximum cost of `call` if it fits, and return whether it did."""
        self.cancel_reservation(call)
        max_cost_usd = self.get_max_cost_usd(call)
        is_within_budget = max_cost_usd <= self.remaining_usd
        if is_within_budget:
            self._reserved_usd[call] = max_cost_usd
        return is_within_budget

    def commit_cost(self, call: CallRequest, cost_usd: float) -> None:
        """Replace the reservation for `call` with its actual `cost_usd`."""
        reserved_usd = self._reserved_usd.pop(call)
        if cost_usd > reserved_usd > 0:
            self._overrun_factors[call.endpoint] = max(
                self._overrun_factors[call.endpoint], cost_usd / call.max_cost_usd
            )
        self.spent_usd += cost_usd

    def release_reservation(self, call: CallRequest, may_be_billed: bool) -> None:
        """Release a failed `call`'s reservation. If it `may_be_billed`, count it as unconfirmed."""
        reserved_usd = self._reserved_usd.pop(call)
        if may_be_billed:
            self.unconfirmed_usd += reserved_usd
