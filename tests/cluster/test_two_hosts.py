"""Jobs across two network namespaces, with two ranks in each."""

import json
import re
import sys

from support import jobs

TWO_HOSTS = jobs.ROOT / "benchmarks" / "two_hosts.sh"


def across_hosts(*arguments, rate="none", **options):
    command = TWO_HOSTS, rate, 2, sys.executable, *arguments
    return jobs.run(*command, VIRTUAL_ENV=sys.prefix, **options)


def bytes_sent(process):
    """By each host, as the link counted them."""
    return list(map(int, re.search(r"tx_bytes: (\d+) (\d+)", process.stderr).groups()))


def test_the_mpi_tests(tmp_path):
    process = across_hosts(
        *jobs.MPI_TESTS, cwd=jobs.ROOT, timeout=200, PYTEST_DEBUG_TEMPROOT=str(tmp_path)
    )
    jobs.assert_passed_on_each(4, process)
    assert min(bytes_sent(process)) > 50 << 20


def test_single_copy_stays_within_a_host(tmp_path):
    # These hosts share process ids, so a read across them would succeed: it has to be watched for.
    text = """
        import json, os
        from mpishard.executor.transport import peer_memory
        from mpishard.executor.context import current

        touched, read = [], peer_memory.read
        peer_memory.read = lambda pid, *rest: (touched.append((pid, rest[-1].nbytes)), read(pid, *rest))

        mesh = ms.make_mesh((4,), ("x",))
        a = np.arange(4096.0 * 1024).reshape(1024, 4096)
        y = ms.shard(a, ms.Sharding(mesh, "x")).reshard(ms.Sharding(mesh, None, "x"))
        np.testing.assert_array_equal(y.local, a[y.index])

        pids = [ms.bcast(os.getpid(), root) for root in range(4)]
        mine = {
            "neighbours": list(current().world.neighbours),
            "read from": sorted({pids.index(pid) for pid, _ in touched} - {ms.rank()}),
            "largest": max(size for _, size in touched),
        }
        ms.print(json.dumps([ms.bcast(mine, root) for root in range(4)]))
    """
    process = across_hosts(jobs.script(tmp_path, text), MPISHARD_ALGORITHM="pipelined")
    piece = 2 << 20
    assert json.loads(jobs.output(process)) == [
        {"neighbours": [peer], "read from": [peer], "largest": piece} for peer in (1, 0, 3, 2)
    ]
    # Each of a host's two ranks owes a piece to each of the other's two, and nothing else is large.
    for sent in bytes_sent(process):
        assert 4 * piece < sent < 5 * piece


def test_the_rate_limits_the_link(tmp_path):
    text = """
        import time

        first, last = (ms.Sharding(ms.make_mesh((1,), ("x",), ranks=[r])) for r in (0, 3))
        x = ms.zeros(2_500_000, "u1", sharding=first)
        started = time.monotonic()
        ms.barrier()
        x.reshard(last)
        ms.barrier()
        ms.print(time.monotonic() - started)
    """
    assert float(jobs.output(across_hosts(jobs.script(tmp_path, text), rate="20mbit"))) > 0.9


def test_a_failure_on_the_far_host_ends_the_job_and_removes_the_hosts(tmp_path):
    text = """
        x = ms.zeros(9)
        if ms.rank() == 3:
            import subprocess

            raise KeyError(subprocess.check_output(["ip", "netns", "identify"], text=True).strip())
        x.gather()
    """
    process = across_hosts(jobs.script(tmp_path, text))
    assert process.returncode != 0
    name = re.search(r"KeyError: '(mpishard-\w+)-2'", process.stderr)[1]
    assert name not in jobs.output(jobs.run("ip", "netns", "list"))
