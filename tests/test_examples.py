"""The demo, and every Python block in the README and in docs/."""

import re
import runpy
import sys

import numpy as np
import pytest
import xarray as xr
from support import jobs
from support.controller import unchanged
from support.versions import needs_numpy

TERRAIN = jobs.ROOT / "examples" / "terrain.py"
PAGES = [jobs.ROOT / "README.md", *sorted((jobs.ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
MANUAL = {page.name: blocks for page in PAGES if (blocks := BLOCK.findall(page.read_text()))}
IN_A_CLIENT = MANUAL.pop("service.md")
UNCHANGED = MANUAL.pop("faster.md")
BEFORE_SCIPY_IS_IMPORTED = MANUAL.pop("scikit-learn.md")


def test_the_demo(tmp_path):
    printed = jobs.output(jobs.mpiexec(4, TERRAIN, "--out", tmp_path))
    assert "int16[344,403]" in printed
    assert "agree with plain NumPy" in printed
    assert (tmp_path / "terrain.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.one_mpi
@pytest.mark.slow
def test_the_demo_on_a_users_file(tmp_path):
    heights = np.asfortranarray(np.random.default_rng(0).random((2, 31), "f4"))
    heights[0, 0] = np.nan
    np.save(tmp_path / "my heights.npy", heights)
    process = jobs.mpiexec(3, TERRAIN, tmp_path / "my heights.npy", "--out", tmp_path)
    assert "agree with plain NumPy" in jobs.output(process)


@pytest.mark.one_mpi
def test_the_demo_explains_a_file_it_cannot_use(tmp_path):
    np.save(tmp_path / "cube.npy", np.zeros((2, 3, 4)))
    process = jobs.run(sys.executable, TERRAIN, tmp_path / "cube.npy", "--out", tmp_path)
    assert process.returncode == 1
    assert "needs a 2-D array" in process.stderr


@pytest.mark.one_mpi
@pytest.mark.slow
def test_the_anomalies_are_xarrays(tmp_path):
    example, rng = jobs.ROOT / "examples" / "anomalies.py", np.random.default_rng(0)
    for year in (2001, 2002, 2003):
        coords = {
            "time": xr.date_range(str(year), periods=12, freq="MS"),
            "lat": np.linspace(-60, 60, 7),
            "lon": np.arange(0, 360, 40),
        }
        tas = xr.DataArray(rng.normal(280, 5, (12, 7, 9)), coords, name="tas", attrs={"units": "K"})
        tas[:, 2, 3] = np.nan
        tas.encoding = {
            "dtype": "i2",
            "scale_factor": 0.01,
            "add_offset": year / 7,
            "_FillValue": -32767,
        }
        tas.to_netcdf(tmp_path / f"tas_{year}.nc")
    jobs.output(jobs.mpiexec(3, example, "tas_*.nc", "out.nc", cwd=tmp_path))
    tas = xr.concat(map(xr.load_dataarray, sorted(tmp_path.glob("tas_*"))), "time")
    found = xr.load_dataset(tmp_path / "out.nc")
    xr.testing.assert_allclose(found, runpy.run_path(example)["analyse"](tas), atol=1e-9)
    table = (found["anomaly"] * np.cos(np.deg2rad(tas["lat"])) ** 0.5).fillna(0).values
    strengths = np.linalg.svd(table.reshape(36, -1), compute_uv=False) ** 2
    np.testing.assert_allclose(found["explained"], strengths[:3] / strengths.sum())


@pytest.fixture(scope="module")
def printed_by_page(tmp_path_factory):
    """A page's blocks form one script for 4 ranks. One job runs them all, each in its own folder."""
    root = tmp_path_factory.mktemp("manual")
    for name, blocks in MANUAL.items():
        (root / name).mkdir()
        (root / name / "page.py").write_text("\n".join(code for code, _ in blocks))
    text = """
        import contextlib, runpy, sys
        mesh = ms.zeros(1).mesh
        for name in sys.argv[1:]:
            ms.set_default_mesh(mesh)
            with contextlib.chdir(name), open(f"rank {ms.rank()} printed", "w") as file:
                with contextlib.redirect_stdout(file):
                    runpy.run_path(f"../{name}/page.py", run_name="__main__")
    """
    jobs.output(jobs.mpiexec(4, jobs.script(root, text), *MANUAL, cwd=root, timeout=150))
    return {
        name: "".join(path.read_text() for path in sorted((root / name).glob("rank * printed")))
        for name in MANUAL
    }


@pytest.mark.parametrize("page", MANUAL)
def test_the_manual(page, printed_by_page):
    for _, wanted in MANUAL[page]:
        assert wanted in printed_by_page[page]


@pytest.mark.slow
@pytest.mark.one_mpi
def test_the_first_page_for_scripts(tmp_path):
    [(code, wanted)] = UNCHANGED
    (tmp_path / "plate.py").write_text(code)
    assert jobs.output(unchanged(2, "plate.py", least=1 << 18, cwd=tmp_path)) == wanted


@pytest.mark.slow
def test_the_page_on_the_service(tmp_path):
    [(code, wanted)] = IN_A_CLIENT
    assert jobs.output(jobs.run(sys.executable, jobs.script(tmp_path, code))) == wanted


@pytest.mark.one_mpi
@needs_numpy("2.1.0")
@pytest.mark.slow
def test_the_page_on_scikit_learn(tmp_path):
    code, wanted = map("".join, zip(*BEFORE_SCIPY_IS_IMPORTED))
    assert jobs.output(jobs.mpiexec(2, jobs.script(tmp_path, code))) == wanted


def test_the_list_of_functions_is_current():
    """If not, run docs/list_functions.py. Another NumPy may have other names, and other aliases."""
    script = runpy.run_path(jobs.ROOT / "docs" / "list_functions.py")
    sections = (each.split("\n", 1) for each in script["PAGE"].read_text().split("\n## "))
    listed = {title: re.findall(r"`(\w+)`", text) for title, text in sections}
    for title, owner, names in script["of_numpy"]():
        functions = {getattr(owner, name) for name in listed.pop(title) if hasattr(owner, name)}
        assert functions == {getattr(owner, name) for name in names}
    for title, names in script["of_mpishard"]():
        assert listed.pop(title) == names
    assert list(listed) == ["# Functions", "Not supported"]


@pytest.mark.mpi
def test_the_benchmarks_agree_with_their_baselines():
    from mpishard.bench.cases import CASES
    from mpishard.bench.compiled import COMPILED
    from mpishard.bench.files import FILES
    from mpishard.bench.operations import OPERATIONS
    from mpishard.bench.targets import TARGETS

    assert {*CASES, *OPERATIONS, *COMPILED, *FILES} == {*TARGETS, "stencil"}
    for case in (CASES | OPERATIONS | COMPILED | FILES).values():
        contest = case.prepare(24)
        contest.mpishard(), contest.plain(), contest.floor()
        np.testing.assert_allclose(*contest.results, rtol=1e-14, atol=1e-11 * (not contest.plan))
        assert contest.agrees()
        if contest.plan:
            contest.plan().verify()
        if contest.rig.comm.rank == 0:
            contest.results[0][...] += 1e-9
        assert not contest.agrees()


def test_the_algorithms_are_compared():
    script = jobs.ROOT / "benchmarks" / "algorithms.py"
    process = jobs.mpiexec(2, script, "stencil", "--scale", 0.001, "--seconds", 0)
    assert re.search(r"stencil, 130x130 .* \d+\.\d\d \| +1\.10", jobs.output(process))
