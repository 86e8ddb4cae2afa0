"""How many compilers a build runs at once."""

from llamarig.agent.jobs.build import parallel_jobs


def test_a_build_is_bounded_by_cores_and_memory():
    assert [parallel_jobs(20, mib, for_gpu=True) for mib in (500, 12000, 120000)] == [1, 4, 20]
