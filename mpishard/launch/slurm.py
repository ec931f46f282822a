"""Reads the Slurm allocation that this process is in, and fits an `srun` command to it."""

import os
import re
import shutil
from pathlib import Path
from typing import NamedTuple

# By these, the plugins pmi2, cray_shasta and pmix tell a task how to find the others.
_PMI_VARIABLE = re.compile(r"PMI_(FD|JOBID|(LOCAL_|UNIVERSE_)?(RANK|SIZE))|PMIX_(?!MCA_).*")
# Hydra, Open MPI, PALS and Flux set those anew for their own ranks.
_OTHER_LAUNCHERS = {"MPI_LOCALNRANKS", "OMPI_COMM_WORLD_SIZE", "PALS_RANKID", "FLUX_TASK_RANK"}


class Allocation(NamedTuple):
    srun: str
    tasks: int
    cpus_per_task: int
    cpus_by_node: list[int]

    def cpus_for_each(self, ranks: int) -> int:
        """The allocation's CPUs per task, or as many as still leave room for so many ranks."""
        for cpus in range(self.cpus_per_task, 1, -1):
            if sum(on_node // cpus for on_node in self.cpus_by_node) >= ranks:
                return cpus
        return 1

    def command(self, ranks: int, plugin: str) -> list[str]:
        # Without -K, the others would wait for a rank that died. Without --disable-status, srun
        # would keep a SIGINT to itself. Some versions do not inherit --cpus-per-task from the job.
        command = [self.srun, "-K", f"--mpi={plugin}", "--disable-status", "-n", str(ranks)]
        command.append(f"--cpus-per-task={self.cpus_for_each(ranks)}")
        nodes = len(self.cpus_by_node)
        if ranks < nodes:
            command.append(f"--nodes={ranks}")
        if ranks > sum(self.cpus_by_node):
            command.append("--overcommit")
        if ranks != self.tasks and "SLURM_NTASKS_PER_NODE" in os.environ:
            command.append(f"--ntasks-per-node={-(-ranks // nodes)}")  # Else it inherits the job's.
        if "SLURM_STEP_ID" in os.environ:  # The shell of `srun --pty` holds the CPUs already.
            command.append("--overlap")
        return command


def current_allocation() -> Allocation | None:
    """None outside one, and where its `srun` is out of reach, as in a container."""
    srun = shutil.which("srun") if os.environ.get("SLURM_JOB_ID") else None
    if srun is None:
        return None
    tasks = sum(_counts("SLURM_NTASKS") or _counts("SLURM_TASKS_PER_NODE")) or 1
    cpus_per_task = sum(_counts("SLURM_CPUS_PER_TASK")) or 1
    cpus_by_node = _counts("SLURM_JOB_CPUS_PER_NODE") or [tasks * cpus_per_task]
    return Allocation(srun, tasks, cpus_per_task, cpus_by_node)


def step_size() -> int:
    """The number of copies of this program that `srun` started."""
    return 1 if _is_step_inherited() else sum(_counts("SLURM_STEP_NUM_TASKS")) or 1


def leave_inherited_step() -> None:
    """Drops the variables by which MPI would wait for tasks that do not run this program."""
    if _is_step_inherited() and not os.environ.keys() & _OTHER_LAUNCHERS:
        for name in list(filter(_PMI_VARIABLE.fullmatch, os.environ)):
            del os.environ[name]


def _is_step_inherited() -> bool:
    # `srun -n 4 --pty bash` leaves one shell, and what is typed there runs once. Unlike a wrapper
    # script, an interactive shell gives each command a process group of its own.
    task = os.environ.get("SLURM_TASK_PID", "self")
    is_typed = "SLURM_PTY_PORT" in os.environ and task != str(os.getpgrp())
    if is_typed and (_has_terminal("self") or _has_terminal(task)):
        return True
    # A batch script is alone on its node, but inherits the variables of a step that submitted it.
    on_first_node = sum(_counts("SLURM_STEP_TASKS_PER_NODE")[:1])
    return os.environ.get("SLURM_GTIDS") == "0" and on_first_node > 1


def _has_terminal(process: str) -> bool:
    try:
        after_name = Path("/proc", process, "stat").read_bytes().rpartition(b")")[2]
    except OSError:
        return False
    return after_name.split()[4] != b"0"  # The field tty_nr.


def _counts(variable: str) -> list[int]:
    """Slurm writes 8, 8 and 4 as `8(x2),4`."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get(variable, ""))
    return [int(count) for count, repeats in runs for _ in range(int(repeats or 1))]
