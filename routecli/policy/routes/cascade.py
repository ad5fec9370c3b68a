"""The `cascade` route, which escalates through its steps until an answer is accepted."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from routecli.base import call_status
from routecli.base.arrays import Ints
from routecli.base.config_model import ConfigModel
from routecli.policy.acceptance import AcceptanceResult, AcceptanceTest
from routecli.policy.backend import RouteStep, RoutingBackend, TaskBatch
from routecli.policy.route import AnyRoute, Route, reject_aggregate_rows
from routecli.workload.features import ScanRequirements


class CascadeStep(ConfigModel):
    """A route and its acceptance test. Without `accept`, only a failed call escalates."""

    route: AnyRoute
    accept: AcceptanceTest | None = None

    @classmethod
    def expand_shorthand(cls, raw_value: object) -> object:
        """Expand a model name to `{route: NAME}`."""
        return {"route": raw_value} if isinstance(raw_value, str) else raw_value


class CascadeRoute(Route):
    """Runs each step in order, until one returns an accepted answer."""

    kind: ClassVar[str] = "cascade"

    cascade: Annotated[tuple[CascadeStep, ...], Field(min_length=1)]

    @property
    def acceptance_tests(self) -> list[AcceptanceTest]:
        """The tests that can run. The last step's answer is always accepted."""
        return [step.accept for step in self.cascade[:-1] if step.accept]

    def get_child_routes(self) -> Sequence[Route]:
        judges = [test.model for test in self.acceptance_tests if test.model]
        return [*(step.route for step in self.cascade), *judges]

    def get_scan_requirements(self) -> ScanRequirements:
        requirements = ScanRequirements()
        for test in self.acceptance_tests:
            requirements |= test.get_scan_requirements()
        return requirements

    def route_batch(self, batch: TaskBatch, backend: RoutingBackend) -> Ints:
        reject_aggregate_rows(batch, backend, "a cascade")
        statuses = np.zeros(len(batch.rows), np.int16)
        active_indices = np.arange(len(batch.rows))
        for step_index, step in enumerate(self.cascade):
            route_step = RouteStep(self.kind, step_index, f"cascade step {step_index + 1}")
            step_batch = batch.enter_branch(active_indices, route_step)
            step_statuses = step.route.route_with_failover(step_batch, backend)
            statuses[active_indices] = step_statuses
            escalates = call_status.has_failed(step_statuses)
            if step.accept and step is not self.cascade[-1]:
                succeeded = step_statuses == call_status.OK
                if succeeded.any():
                    answered = step_batch.select_tasks(succeeded)
                    results = step.accept.evaluate_answers(answered, backend)
                    escalates[succeeded] = results == AcceptanceResult.REJECTED
                    awaits_judge = results == AcceptanceResult.PENDING
                    statuses[active_indices[succeeded][awaits_judge]] = call_status.PENDING
                pending_rows = step_batch.rows[step_statuses == call_status.PENDING]
                backend.add_trace_message(
                    pending_rows, partial(self._describe_remaining_steps, step_index)
                )
            active_indices = active_indices[escalates]
        return statuses

    def _describe_remaining_steps(self, step_index: int, row: int) -> str:
        test = self.cascade[step_index].accept
        names = ", then ".join(step.route.display_name for step in self.cascade[step_index + 1 :])
        return f"the answer is accepted if it passes ({test}), or else → {names}"
