"""The replay engine for a workload whose outcomes are whole runs."""

from dataclasses import dataclass
from typing import Never, override

from routecli.base.errors import InputError
from routecli.policy.spec import Policy
from routecli.replay.agent_runs.policy_validation import validate_run_policy
from routecli.replay.agent_runs.replicates import weight_escalations
from routecli.replay.agent_runs.run_usage import add_run_usage
from routecli.replay.engine import ReplayEngine
from routecli.replay.ledger import Ledger


@dataclass(frozen=True)
class RunReplayEngine(ReplayEngine):
    """Replays each run as one call with a known cost, then adds its tokens and API call count."""

    @override
    def run_policy(
        self, policy: Policy, traced_row: int | None = None, suspend_on_missing: bool = False
    ) -> Ledger:
        validate_run_policy(policy, self.outcome_index.workload)
        ledger = super().run_policy(policy, traced_row, suspend_on_missing)
        ledger = weight_escalations(ledger, policy, self.outcome_index.catalog)
        return add_run_usage(ledger, self.outcome_index)

    @override
    def run_recorded(self) -> Ledger | None:
        ledger = super().run_recorded()
        return ledger and add_run_usage(ledger, self.outcome_index)

    @override
    def find_pending_attempts(self, policy: Policy) -> Never:
        raise InputError(
            "--task-by cannot be combined with --live, which sends single requests. Run the agent "
            "on the other model, and pass its log as well."
        )
