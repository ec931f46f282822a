"""The scripts in launch/ that need no Slurm."""

import os

from support import jobs

LAUNCH = jobs.ROOT / "launch"
ARGUMENTS = ["a b", 'it\'s, "so"', "$HOME", ""]
ECHO = "import sys; ms.print(ms.rank_count(), sys.argv[1:])"


def test_the_hostfile_script(tmp_path):
    (tmp_path / "hosts.txt").write_text("# Three ranks.\nlocalhost\nlocalhost\n\nlocalhost\n")
    command = LAUNCH / "hostfile.sh", "hosts.txt", jobs.script(tmp_path, ECHO), *ARGUMENTS
    process = jobs.run(*command, cwd=tmp_path, PATH=f"{jobs.BIN}:{os.environ['PATH']}")
    assert jobs.output(process) == f"3 {ARGUMENTS}\n"


def test_the_pbs_script_with_a_stand_in_for_qsub(tmp_path):
    """Like PBS, it runs the script with no arguments, from another folder, and with a new PATH."""
    (tmp_path / "nodes").write_text("localhost\n" * 2)
    (tmp_path / "qsub").write_text(
        "#!/bin/sh\nexport PBS_O_WORKDIR=$PWD PBS_NODEFILE=$PWD/nodes PATH=/usr/bin:/bin\n"
        'cd / && exec "$2"\n'
    )
    (tmp_path / "qsub").chmod(0o755)
    command = LAUNCH / "pbs.sh", jobs.script(tmp_path, ECHO).name, *ARGUMENTS
    process = jobs.run(*command, cwd=tmp_path, PATH=f"{tmp_path}:{jobs.BIN}:{os.environ['PATH']}")
    assert jobs.output(process) == f"2 {ARGUMENTS}\n"
