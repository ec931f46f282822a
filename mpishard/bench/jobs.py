"""Runs one task of `worker` in a fresh job, so that its memory and its failure are its own."""

import json
import subprocess
from typing import Any

from mpishard.errors import LaunchError
from mpishard.launch.launcher import end, launch

ANSWER_MARK = "mpishard-bench-answer "
"""Launchers, MPI libraries and site scripts write to the same stdout."""

JOB_SECONDS = 600.0
_GRACE_SECONDS = 10
_LINES_SHOWN = 12


class JobFailed(LaunchError):
    """One job failed or ran out of time. Another may still work."""


def run_job(
    ranks: int, task: str, timeout: float = JOB_SECONDS, **parameters: Any
) -> dict[str, Any]:
    """The task's answer. A plain `LaunchError` means that no job can work, as without a GPU."""
    job = launch(ranks, ["-m", "mpishard.bench.worker", task, json.dumps(parameters)])
    with job.start(
        stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise JobFailed(f"the job was stopped after {timeout:g} s.") from None
        finally:
            end(process, _GRACE_SECONDS)
    try:
        answer: dict[str, Any] = json.JSONDecoder().raw_decode(stdout.partition(ANSWER_MARK)[2])[0]
    except ValueError:
        last_words = (stderr.strip() or stdout.strip()).splitlines()[-_LINES_SHOWN:]
        raise JobFailed(
            "\n  ".join(
                [f"the job ended with status {process.returncode} and no result.", *last_words]
            )
        ) from None
    if "refusal" in answer:
        raise LaunchError(answer["refusal"])
    return answer
