"""Real jobs of unchanged scripts, beside the same under `python`."""

import os
import re
import signal
import subprocess
import textwrap
import time
import tomllib
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from support import jobs
from support.controller import unchanged, with_python
from support.service import eventually, have_ended

PROGRAMS = jobs.ROOT / "benchmarks" / "programs"
SIZES = tomllib.loads((PROGRAMS / "sizes.toml").read_text())
NUMBER = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?")


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


@contextmanager
def started(script, ranks=2, **options):
    command = [jobs.BIN / "mpishard", "run", "-n", str(ranks), "--numpy", script]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes, **options) as job:
        try:
            yield job
        finally:
            job.kill()


@pytest.mark.one_mpi
@pytest.mark.parametrize(("ranks", "least"), [(2, 150), pytest.param(3, 0, marks=pytest.mark.slow)])
def test_the_benchmarks_programs_print_the_same(tmp_path, ranks, least):
    script = written(
        tmp_path / "all.py",
        f"""
        import importlib.util, sys
        sys.path.insert(0, {str(PROGRAMS)!r})
        for name, sizes in {SIZES}.items():
            sys.argv[1:] = map(str, sizes["tiny"])
            exec(importlib.util.find_spec(name).loader.get_code(name), {{"__name__": "__main__"}})
        """,
    )
    assert len(SIZES) >= 16
    assert not any("mpishard" in path.read_text() for path in PROGRAMS.glob("*.py"))
    found = jobs.output(unchanged(ranks, script, least=least, timeout=200))
    wanted = jobs.output(with_python(script))
    assert NUMBER.sub("", found) == NUMBER.sub("", wanted)
    np.testing.assert_allclose(
        *(np.array(NUMBER.findall(x), float) for x in (found, wanted)), rtol=2e-5
    )


def test_it_runs_once_with_its_arguments_modules_and_input(tmp_path):
    written(tmp_path / "own" / "fields.py", "from numpy import *\nu = zeros((30, 40))")
    installed = tmp_path / "site-packages"
    for name in ("theirs", "chosen"):
        written(installed / f"{name}.py", "import numpy.linalg\nu = numpy.ones((30, 40))")
    script = written(
        tmp_path / "own" / "job.py",
        f"""
        import atexit, sys
        import numpy as np
        sys.path.append({str(installed)!r})
        import chosen, fields, theirs
        atexit.register(lambda: print(chosen.u.sum()))
        print(__name__, sys.argv[1:], sys.modules["__main__"].__file__ == __file__, input(), len(sys.stdin.read()))
        print([hasattr(each.u, "sharding") for each in (fields, chosen, theirs)])
        sys.exit(7)
        """,
    )
    command = [
        jobs.BIN / "mpishard",
        "run",
        "-n",
        "2",
        "--numpy",
        "--numpy-package",
        "chosen",
        script,
        "-n",
        "--",
        "--profile",
    ]
    settings = os.environ | {"MPISHARD_MIN_ELEMENTS": "1000"}
    job = subprocess.run(
        command,
        input="first\n" + "x" * 10**6,
        env=settings,
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (job.returncode, job.stderr) == (7, "")
    assert job.stdout.splitlines() == [
        "__main__ ['-n', '--', '--profile'] True first 1000000",
        "[True, True, False]",
        "1200.0",
    ]
    assert not (tmp_path / "own" / "__pycache__").exists()


def test_tracebacks_and_warnings_name_the_scripts_lines_under_any_launcher(tmp_path):
    script = written(
        tmp_path / "job.py",
        """
        import numpy as np
        u = np.zeros((600, 600))
        def step(u):
            return u + np.ones((600, 3))
        v = 1 / u
        print("going on")
        print(v.max())
        step(u)
        """,
    )
    found, wanted = jobs.mpiexec(2, "-m", "mpishard.numpy", script), with_python(script)
    assert (found.returncode, found.stdout) == (wanted.returncode, wanted.stdout)
    lines = wanted.stderr.splitlines()
    assert found.stderr.splitlines()[: len(lines) - 1] == lines[:-1]
    assert found.stderr.splitlines()[len(lines) - 1].startswith("ValueError")


@pytest.mark.one_mpi
def test_other_libraries_and_files(tmp_path):
    script = written(
        tmp_path / "job.py",
        """
        import multiprocessing, pathlib, zlib
        import h5py, numpy as np, pandas as pd
        from matplotlib.figure import Figure
        from PIL import Image
        from scipy import ndimage, sparse, special
        x = np.linspace(0, 1, 40)
        X, Y = np.meshgrid(x, x)
        u = np.sin(3 * X) * Y
        axes = Figure().subplots(1, 4)
        axes[0].imshow(u), axes[1].contourf(X, Y, u), axes[2].plot(u.ravel()), axes[3].pcolormesh(X, Y, np.ma.masked_less(u, 0.1))
        axes[0].figure.savefig("u.png")
        Image.fromarray((u * 255).astype(np.uint8)).save("v.png")
        print(ndimage.gaussian_filter(u, 2).sum().round(9), special.erf(u).sum().round(9), (sparse.eye(40) @ u).sum().round(9))
        print(pd.DataFrame(u).describe().round(9), (pd.Series(u.ravel()) * u.ravel()).sum().round(9))
        with h5py.File("u.h5", "w") as file:
            file["u"] = u
            print(file["u"][3, 4])
        np.save("u.npy", u), np.savez("u.npz", u=u, x=x), np.savetxt("u.txt", u)
        print([np.array_equal(u, v) for v in (np.load("u.npy"), np.load("u.npz")["u"], np.loadtxt("u.txt"))])
        print([zlib.crc32(pathlib.Path(name).read_bytes()) for name in ("u.png", "v.png", "u.npy", "u.txt")])
        def work(v):
            return (v + np.ones((40, 40))).sum().round(9)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(work, [u]))
        """,
    )
    found = unchanged(2, script, least=1000, cwd=tmp_path, timeout=120)
    assert jobs.output(found) == jobs.output(with_python(script, cwd=tmp_path))


@pytest.mark.slow
@pytest.mark.one_mpi
@pytest.mark.parametrize("standard", ["0", "1"])
def test_libraries_that_mix_large_and_small_arrays(tmp_path, standard):
    script = written(
        tmp_path / "job.py",
        f"""
        import os
        os.environ.update({{"SCIPY_ARRAY_API": "1"}} if {standard} else {{}})
        import numpy as np, sklearn.cluster, sklearn.linear_model
        from scipy import signal, special
        sklearn.set_config(array_api_dispatch=bool({standard}))
        X, small = np.random.default_rng(0).random((600, 2)), np.ones((2, 2))
        print(signal.fftconvolve(X, small).sum().round(6), special.xlogy(small[0], X).sum().round(6))
        print(round(sklearn.cluster.KMeans(2, n_init=1, random_state=0).fit(X).inertia_, 6), X[0])
        print(sklearn.linear_model.Ridge().fit(X, X @ [1, 2]).predict(small).round(6))
        """,
    )
    assert jobs.output(unchanged(2, script, least=500)) == jobs.output(with_python(script))


@pytest.mark.slow
@pytest.mark.one_mpi
def test_mpishards_own_functions_take_and_give_a_scripts_arrays(tmp_path):
    script = written(
        tmp_path / "job.py",
        """
        import numpy as np, mpishard as ms
        u, rng = np.arange(900.0).reshape(30, 30), np.random.default_rng(0)
        ms.save("u.npy", u)
        print(np.asarray(ms.load("u.npy"))[1, :2], ms.load("u.npy", index=np.s_[0, :2]))
        state = {"u": u, "row": u[2], "column": np.linspace(0, 1, 40)[:, None], "rng": rng}
        ms.Checkpoints("run").save(1, state)
        _, found = ms.Checkpoints("run").restore()
        assert found.pop("rng").random() == rng.random()
        assert all(np.array_equal(np.asarray(x), state[name]) for name, x in found.items())
        small = np.ones(4)
        ms.jit(lambda x: x[1:])(small)[0] = 5
        whole, part = ms.jit(lambda x: ((y := x * 2), y[1:]))(small)
        part[1] = 0
        print(small, whole)
        """,
    )
    printed = jobs.output(unchanged(2, script, least=500, cwd=tmp_path))
    assert printed == "[30. 31.] [0. 1.]\n[1. 5. 1. 1.] [ 2. 10.  0.  2.]\n"


@pytest.mark.slow
def test_ctrl_c_reaches_the_script_and_idle_ranks_sleep(tmp_path):
    script = written(
        tmp_path / "job.py",
        """
        import numpy as np
        u = np.zeros((600, 600))
        print(u.sum(), flush=True)
        input()
        try:
            print("looping", flush=True)
            while True:
                u += 1
                u[0, 0] = u[1, 1]
        except KeyboardInterrupt:
            print(u.min() == u[1, 1] > 0 or u[0, 0] == u[1, 1] - 1, flush=True)
        input()
        """,
    )
    with started(script) as job:
        assert job.stdout.readline() == "0.0\n"
        time.sleep(1)
        ranks = psutil.Process(job.pid).children(recursive=True)
        before = sum(sum(each.cpu_times()[:2]) for each in ranks)
        time.sleep(1)
        assert sum(sum(each.cpu_times()[:2]) for each in ranks) - before < 0.2
        print(file=job.stdin, flush=True)
        assert job.stdout.readline() == "looping\n"
        time.sleep(0.5)
        job.send_signal(signal.SIGINT)
        assert job.stdout.readline() == "True\n"
        time.sleep(0.2)
        job.send_signal(signal.SIGINT)
        assert job.wait(30) == 130
        assert job.stderr.read().endswith("KeyboardInterrupt\n")


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["rank", "command"])
def test_a_death_ends_the_job(tmp_path, victim):
    script = written(
        tmp_path / "job.py",
        "import os, numpy as np\nu = np.ones((600, 600))\nprint(os.getpid(), flush=True)\nwhile u.sum(): pass",
    )
    with started(script) as job:
        first = int(job.stdout.readline())
        family = psutil.Process(job.pid).children(recursive=True)
        (other,) = (each for each in family if each.cmdline()[1] == "-m" and each.pid != first)
        (other if victim == "rank" else job).kill()
        said = "".join(job.communicate(timeout=30))
    assert job.returncode != 0
    assert victim == "command" or re.search("Killed|signal 9", said)
    eventually(lambda: have_ended(family))


@pytest.mark.slow
@pytest.mark.one_mpi
def test_no_rank_holds_a_whole_array_and_one_too_large_is_refused(tmp_path):
    script = written(
        tmp_path / "job.py",
        """
        import resource
        import numpy as np
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        x, start = np.linspace(0, 1, 5000), peak()
        d = x[:, None] - x
        for _ in range(3):
            d = np.cumsum(np.roll(d, 1, 1), 1) / 5000
        print(d, d[5], d.sum(0))
        assert peak() - start < 3 * 200 / 4 + 50, peak() - start
        for hopeless in ("np.zeros((10**7, 10**7))", "np.broadcast_to(d, (10**5, *d.shape)).tobytes()"):
            try:
                eval(hopeless)
            except MemoryError as error:
                print("refused:", error)
        """,
    )
    printed = jobs.output(unchanged(4, script, timeout=120))
    assert printed.count("refused:") == 2
    assert "do not fit there" in printed


@pytest.mark.one_mpi
def test_the_profile_shows_what_does_not_scale(tmp_path):
    script = written(
        tmp_path / "job.py",
        """
        import time, numpy as np
        u = np.ones((2000, 2000))
        for _ in range(5):
            u = np.sort(u)
            u.tobytes()
        time.sleep(0.3)
        """,
    )
    heading, *rows = unchanged(2, script, flags=["--profile"]).stderr.splitlines()

    def has_time(line, kind):
        (row,) = (each for each in rows if each.startswith(f"job.py:{line} "))
        return row[: heading.index(kind) + len(kind)].endswith("s")

    assert [has_time(5, "loops"), has_time(6, "gathers"), has_time(7, "rank 0 alone")] == [True] * 3
    assert not has_time(7, "loops")


@pytest.mark.one_mpi
@pytest.mark.parametrize("ranks", [None, 2])
def test_the_module_works_under_plain_python_and_in_a_client(tmp_path, ranks):
    script = written(
        tmp_path / "job.py",
        f"""
        import mpishard as ms, mpishard.numpy as np
        {ranks} and ms.connect(ranks={ranks})
        x = np.arange(600.0)
        d = x[:, None] - x
        d[3, 4], d[599] = 7, d[0] * 2
        assert ms.jit(lambda v: (v + 1).max())(d) == 599
        ms.barrier()
        print(d.mesh.size, d[3, 4], d[599, 5], type(d.sum(0)[:3].tolist()))
        """,
    )
    assert jobs.output(with_python(script)) == f"{ranks or 1} 7.0 -10.0 <class 'list'>\n"


def test_a_script_imports_xarray(tmp_path):
    script = tmp_path / "job.py"
    script.write_text(
        "import numpy as np, xarray\nprint(float(xarray.DataArray(np.ones((40, 50))).sum()))"
    )
    assert jobs.output(unchanged(2, script, least=1000)) == "2000.0\n"


@pytest.mark.slow
@pytest.mark.one_mpi
def test_the_demo(tmp_path):
    source = (jobs.ROOT / "examples" / "erosion.py").read_text()
    script = written(tmp_path / "erosion.py", source.replace("= 400,", "= 9,"))
    runs = unchanged(4, script, cwd=tmp_path), with_python(script, cwd=tmp_path)
    assert len({jobs.output(run).splitlines()[0] for run in runs}) == 1
    assert (tmp_path / "build" / "erosion.png").read_bytes().startswith(b"\x89PNG")
