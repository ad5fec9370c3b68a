"""Latency percentiles of tasks, and the critical-path latency of pipelines."""

import math
from statistics import NormalDist
from typing import Self

import msgspec
import numpy as np

from routecli.analysis.task_totals import MAX_UNKNOWN_SHARE, TaskTotals
from routecli.base.arrays import Floats, Ints, is_constant
from routecli.base.evidence import EvidenceLevel
from routecli.forecast.confidence_intervals import BOUND_CONFIDENCE
from routecli.results.report import (
    Interval,
    LatencyPercentiles,
    PipelineStatistics,
    PipelineSummary,
)
from routecli.workload.tables import Workload

MAX_LISTED_PIPELINES = 1000
_P95_LEVEL = 0.95


def compute_task_latency(totals: TaskTotals) -> LatencyPercentiles | None:
    """Compute the latency percentiles of the tasks in `totals`."""
    latency_ms = _select_task_latencies_ms(totals)
    return compute_latency_percentiles(latency_ms[:1] if is_constant(latency_ms) else latency_ms)


def estimate_p95_bounds_ms(totals: TaskTotals) -> Interval | None:
    """Estimate the one-sided 95% bounds of the p95 latency of `totals`, by Woodruff's method.

    The share of tasks above the p95 has a binomial sampling error. The bounds are the quantiles
    at the ends of that error. Return None unless some latencies are estimated from a sample.
    """
    metric = totals.latency_ms
    estimated_count = metric.task_counts_by_evidence.get(EvidenceLevel.ESTIMATED, 0)
    sample_size = max(
        totals.cost_usd.influence_values.sample_size, totals.score.influence_values.sample_size
    )
    if not estimated_count or not sample_size or not metric.is_known:
        return None
    estimated_share = estimated_count / len(metric.values)
    # Conservatively, the estimated tasks hold as much of the tail as maximizes the variance.
    tail_share = min((1 - _P95_LEVEL) / estimated_share, 0.5)
    standard_error = estimated_share * math.sqrt(tail_share * (1 - tail_share) / sample_size)
    margin = NormalDist().inv_cdf(BOUND_CONFIDENCE) * standard_error
    levels = np.clip([_P95_LEVEL - margin, _P95_LEVEL + margin], 0, 1)
    latency_ms = _select_task_latencies_ms(totals)
    lower_ms, upper_ms = np.quantile(latency_ms[~np.isnan(latency_ms)], levels).tolist()
    return lower_ms, upper_ms


def _select_task_latencies_ms(totals: TaskTotals) -> Floats:
    """Exclude the tasks that failed with zero latency, so that an outage does not lower it."""
    latency_ms = totals.latency_ms.values
    if is_constant(totals.is_completed):
        return latency_ms
    return latency_ms[totals.is_completed | (latency_ms > 0)]


def compute_latency_percentiles(latency_ms: Floats) -> LatencyPercentiles | None:
    """Compute the percentiles of `latency_ms`, or None if over `MAX_UNKNOWN_SHARE` is NaN."""
    is_unknown = np.isnan(latency_ms)
    if not len(latency_ms) or is_unknown.mean() > MAX_UNKNOWN_SHARE:
        return None
    known_count = len(latency_ms) - np.count_nonzero(is_unknown)
    # numpy's SIMD sort is faster than the partitioning that np.percentile does on unsorted input.
    sorted_ms = np.sort(latency_ms)[:known_count]
    p50, p95, p99 = np.percentile(sorted_ms, [50, 95, 99], overwrite_input=True).tolist()
    return LatencyPercentiles(p50, p95, p99)


class TaskGraph(msgspec.Struct, frozen=True):
    """The `depends_on` graph of a workload. Each connected component is a pipeline.

    Attributes:
        task_indices: The task table row of each node.
        edges: [node, dependency] pairs in topological order.
        pipeline_indices: The pipeline of each node.
    """

    task_indices: Ints
    edges: list[list[int]]
    pipeline_indices: Ints

    @classmethod
    def from_workload(cls, workload: Workload) -> Self | None:
        """Build the graph of `workload`, or return None if no task has a dependency."""
        if not len(workload.dependencies):
            return None
        task_indices, edge_nodes = np.unique(workload.dependencies, return_inverse=True)
        edges = edge_nodes.reshape(-1, 2).tolist()
        return cls(task_indices, edges, _label_connected_components(len(task_indices), edges))

    def summarize_pipelines(self, totals: TaskTotals) -> PipelineStatistics:
        """Compute each pipeline's failures and end-to-end latency from `totals`."""
        task_latency_ms = totals.latency_ms.values[self.task_indices]
        finish_ms, predecessors = self._compute_finish_times(np.nan_to_num(task_latency_ms))
        task_counts = np.bincount(self.pipeline_indices)
        has_failed = ~totals.is_completed[self.task_indices]
        failure_counts = np.bincount(self.pipeline_indices, has_failed).astype(int)
        last_nodes = np.lexsort((finish_ms, self.pipeline_indices))[np.cumsum(task_counts) - 1]
        is_latency_known = ~np.isnan(np.bincount(self.pipeline_indices, task_latency_ms))
        latency_ms = np.where(is_latency_known, finish_ms[last_nodes], np.nan)

        listed_count = min(int(is_latency_known.sum()), MAX_LISTED_PIPELINES)
        slowest_pipelines = []
        for pipeline_index in np.argsort(-latency_ms, kind="stable")[:listed_count].tolist():
            critical_path = self._trace_critical_path(int(last_nodes[pipeline_index]), predecessors)
            slowest_pipelines.append(
                PipelineSummary(
                    tasks=int(task_counts[pipeline_index]),
                    failed_tasks=int(failure_counts[pipeline_index]),
                    latency_ms=float(latency_ms[pipeline_index]),
                    critical_path=totals.tasks.get_ids(critical_path),
                )
            )
        return PipelineStatistics(
            count=len(task_counts),
            failed=int(np.count_nonzero(failure_counts)),
            latency_ms=compute_latency_percentiles(latency_ms[failure_counts == 0]),
            slowest=slowest_pipelines,
        )

    def _compute_finish_times(self, latency_ms: Floats) -> tuple[Floats, list[int]]:
        """Run the forward pass of the critical path method on each node's `latency_ms`.

        Returns:
            Each node's earliest finish time, and its dependency that finishes last, or -1.
        """
        durations_ms = latency_ms.tolist()
        finish_ms = durations_ms.copy()
        predecessors = [-1] * len(durations_ms)
        for node, dependency in self.edges:
            candidate_finish_ms = finish_ms[dependency] + durations_ms[node]
            if candidate_finish_ms >= finish_ms[node]:
                finish_ms[node] = candidate_finish_ms
                predecessors[node] = dependency
        return np.array(finish_ms), predecessors

    def _trace_critical_path(self, last_node: int, predecessors: list[int]) -> Ints:
        """Return the task rows of the path that ends at `last_node`, in execution order."""
        nodes = [last_node]
        while predecessors[nodes[-1]] >= 0:
            nodes.append(predecessors[nodes[-1]])
        return self.task_indices[nodes[::-1]]


def _label_connected_components(node_count: int, edges: list[list[int]]) -> Ints:
    """Return each node's component index, using union-find with path halving on `edges`."""
    parents = list(range(node_count))

    def find_root(node: int) -> int:
        while parents[node] != node:
            parents[node] = parents[parents[node]]
            node = parents[node]
        return node

    for node, dependency in edges:
        parents[find_root(node)] = find_root(dependency)
    roots = [find_root(node) for node in range(node_count)]
    return np.unique(roots, return_inverse=True)[1]
