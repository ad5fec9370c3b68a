from tests.analysis.builders import build_call


def test_pipeline_latency_is_critical_path_length(simulate_policy):
    steps = [
        ("a", 10, []),
        ("b", 50, ["a"]),
        ("c", 20, ["a"]),
        ("d", 5, ["c", "b"]),
        ("x", 1, []),
        ("y", 2, ["x"]),
        ("isolated", 999, []),
    ]
    tasks = [
        build_call("large", id=task_id, latency_ms=latency_ms, depends_on=dependencies)
        for task_id, latency_ms, dependencies in reversed(steps)
    ]
    (run,) = simulate_policy("large", tasks).policies
    pipelines = [
        (pipeline.tasks, pipeline.latency_ms, pipeline.critical_path)
        for pipeline in run.pipelines.slowest
    ]
    assert pipelines == [(4, 65, ["a", "b", "d"]), (2, 3, ["x", "y"])]
