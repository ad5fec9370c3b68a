"""The state of a `record` run that extends each model's sample one checkpoint at a time."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from routecli.forecast.stopping_rules import CheckpointEstimate, StoppingRule
from routecli.ingest.sources import SourceFile
from routecli.live.call_request import OutcomeKey
from routecli.live.outcomes_file import OutcomeLine, OutcomesFile
from routecli.live.required_outcomes import (
    OutcomeRequirement,
    OutcomeRequirements,
    get_outcome_key,
)
from routecli.live.sampling import SampledTask, SampleWeights
from routecli.policy.offered_options import get_variant_name
from routecli.results.stopping import SampleStop, StopReason

# Estimates the named models from the workload joined with an outcomes file.
type ModelEstimator = Callable[[SourceFile, Sequence[str]], list[CheckpointEstimate]]


@dataclass
class _ModelSample:
    """One model's sample, of `size` tasks so far. `requirement` covers the maximum sample."""

    requirement: OutcomeRequirement
    size: int
    is_active: bool = True
    stop: SampleStop | None = None

    @property
    def key(self) -> OutcomeKey:
        return get_outcome_key(self.requirement.call_context)

    @property
    def name(self) -> str:
        return get_variant_name(self.requirement.call_context.model)


class SequentialSampler:
    """Applies a `StoppingRule` to the stored outcomes of each model.

    A decision depends only on the tasks up to its checkpoint, so a resumed run repeats it.

    Attributes:
        sample_size: The size of the current checkpoint.
    """

    def __init__(
        self,
        rule: StoppingRule,
        candidates: Sequence[OutcomeRequirement],
        baseline: OutcomeRequirement | None,
        tasks: Sequence[SampledTask],
        weights: SampleWeights,
        outcomes_file: OutcomesFile,
        estimate_models: ModelEstimator,
    ) -> None:
        """Sample `candidates` in the order of `tasks`, and `baseline` while any is active."""
        self._rule = rule
        self._tasks = tasks
        self._weights = weights
        self._outcomes_file = outcomes_file
        self._estimate_models = estimate_models
        self._checkpoints = iter(rule.plan_checkpoints())
        self.sample_size = next(self._checkpoints)
        self._candidates = [_ModelSample(item, self.sample_size) for item in candidates]
        self._baselines = [_ModelSample(baseline, self.sample_size)] if baseline else []

    @property
    def stops(self) -> list[SampleStop]:
        return [sample.stop for sample in self._candidates if sample.stop]

    def build_requirements(self) -> OutcomeRequirements:
        """Return each model's requirement, limited to its sample so far."""
        requirements = {}
        for sample in (*self._candidates, *self._baselines):
            rows = {task.row for task in self._tasks[: sample.size]}
            requirements[sample.key] = replace(
                sample.requirement,
                required_rows=rows,
                missing_rows=rows & sample.requirement.missing_rows,
                randomly_sampled_rows=rows,
            )
        return requirements

    def list_possible_requirements(self) -> list[OutcomeRequirement]:
        """List the requirements, for the maximum sample, of the models that have not stopped."""
        samples = (*self._candidates, *self._baselines)
        return [sample.requirement for sample in samples if sample.is_active]

    def advance_checkpoint(self, incomplete_model_keys: Collection[str]) -> bool:
        """Decide the current checkpoint, and return whether any model continues to the next.

        A model in `incomplete_model_keys` lacks an answer or a verdict, so it ends undecided. If
        that model is the control, every model does.
        """
        candidate_keys = {sample.key.model_key for sample in self._candidates}
        is_control_incomplete = not candidate_keys.issuperset(incomplete_model_keys)
        for sample in self._candidates:
            if is_control_incomplete or sample.key.model_key in incomplete_model_keys:
                sample.is_active = False
        self._decide_samples([sample for sample in self._candidates if sample.is_active])
        continuing_samples = [sample for sample in self._candidates if sample.is_active]
        if not continuing_samples:
            return False
        self.sample_size = next(self._checkpoints)
        for sample in (*continuing_samples, *self._baselines):
            sample.size = self.sample_size
        return True

    def _decide_samples(self, active_samples: Sequence[_ModelSample]) -> None:
        """Stop each of `active_samples` that meets the rule at the current checkpoint."""
        # A replay uses every stored outcome, so a sample cannot stop before its last stored one.
        later_tasks = self._tasks[self.sample_size :]
        samples = [item for item in active_samples if not self._list_lines(item, later_tasks)]
        if not samples:
            return
        estimates = self._estimate_samples(samples)
        stops = list(map(self._decide_stop, samples, estimates, strict=True))
        is_continuing = len(samples) < len(active_samples) or None in stops
        for sample, estimate, stop in zip(samples, estimates, stops, strict=True):
            # A replay of a control with a larger sample would lose the pairing, and so the pass.
            is_pass = stop is not None and stop.reason is StopReason.PASS
            if not (is_pass and is_continuing and estimate.is_control_sampled):
                sample.stop = stop
                sample.is_active = stop is None
            self._mark_lines(sample)

    def _estimate_samples(self, samples: Sequence[_ModelSample]) -> list[CheckpointEstimate]:
        """Estimate the models of `samples` from the tasks up to the current checkpoint."""
        tasks = self._tasks[: self.sample_size]
        weights = self._weights.compute_weights(task.row for task in tasks)
        weights_by_id = {task.id: weight for task, weight in zip(tasks, weights, strict=True)}
        with self._outcomes_file.create_snapshot(weights_by_id, weights_by_id) as snapshot:
            return self._estimate_models(snapshot, [sample.name for sample in samples])

    def _decide_stop(self, sample: _ModelSample, estimate: CheckpointEstimate) -> SampleStop | None:
        rule = self._get_rule(sample)
        reason = rule.decide_stop(estimate, sample.size)
        if reason is None and sample.size == self._rule.max_sample_size:
            reason = StopReason.MAX_SAMPLE
        if reason is None:
            return None
        return SampleStop(
            model=sample.name,
            reason=reason,
            sample_size=sample.size,
            quality_delta=estimate.quality_delta,
            quality_delta_bounds=rule.compute_quality_bounds(estimate, sample.size),
            cost_usd=estimate.cost_usd,
            cost_interval_usd=estimate.cost_interval_usd,
        )

    def _get_rule(self, sample: _ModelSample) -> StoppingRule:
        """Return the rule of `sample`. A smaller --sample does not undo an earlier run's plan."""
        if self._rule.margin is None:
            return self._rule
        lines = self._list_lines(sample, self._tasks)
        stored_size = max((line.get("sequential_max_sample") or 0 for line in lines), default=0)
        return replace(self._rule, max_sample_size=max(self._rule.max_sample_size, stored_size))

    def _mark_lines(self, sample: _ModelSample) -> None:
        """Store in the outcomes of `sample` how it was tested, and why it stopped if it has."""
        values: OutcomeLine = {"sample_stop": sample.stop.reason.value if sample.stop else None}
        if self._rule.margin is not None:
            values["sequential_max_sample"] = self._get_rule(sample).max_sample_size
        lines = self._list_lines(sample, self._tasks)
        if self._rule.precision is not None:
            stored_counts = (line.get("cost_checkpoints") or 0 for line in lines)
            values["cost_checkpoints"] = max([self._rule.count_cost_checkpoints(), *stored_counts])
        for line in lines:
            self._outcomes_file.update_outcome(line, **values)

    def _list_lines(self, sample: _ModelSample, tasks: Sequence[SampledTask]) -> list[OutcomeLine]:
        """List the answers of `sample` to `tasks`, except those that a router selected."""
        key = sample.key
        lines = (self._outcomes_file.get_active_outcome(task.id, key) for task in tasks)
        return [line for line in lines if line and not line.get("selected")]
