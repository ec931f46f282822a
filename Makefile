# Each target makes its own virtual environment, with the mpich wheel as its MPI unless it says otherwise.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
# The two MPIs both install an mpiexec, so they cannot share an environment.
OPENMPI = $(VENV)-openmpi
PEERS = $(VENV)-peers
# The lowest versions that pyproject.toml admits, and the newest, each for an interpreter of that age.
OLDEST_PYTHON ?= python3.11
NEWEST_PYTHON ?= $(PYTHON)
OLDEST = $(VENV)-oldest
NEWEST = $(VENV)-newest
UV = $(VENV)-uv/bin/uv
INSTALL_WHEELS = $(UV) pip install --quiet --python $(@D) --only-binary :all: --no-binary mpishard \
	--requirements pyproject.toml --extra mpich --extra test --editable .
# What leans most on other packages, in one rank count. Set it to run more.
ON_OTHER_VERSIONS ?= -k "not (1ranks or 2ranks or 4ranks or 6ranks or native)" -m "not slow" \
	tests/arrays tests/array_api tests/numpy/test_arrays.py tests/numpy/test_random.py \
	tests/ops/loops tests/ops/core/test_numpy_internals.py tests/sparse/test_matrices.py \
	tests/sparse/test_solvers.py tests/storage/formats/test_zarr.py tests/cli/test_plan.py \
	tests/cli/test_doctor.py tests/launch tests/graph/trace tests/graph/record/test_recorder.py
WITH_H5PY = tests/storage/datasets/test_datasets.py tests/storage/formats/test_foreign.py
# A file stays on one worker, so that the large real jobs never run side by side.
WORKERS = -n 2 --dist loadfile
THROUGH_A_CONTROLLER = tests/arrays -m "spmd and not slow" -k "(2ranks or 3ranks) and not native"
SCRIPTS = .ci/run $(wildcard benchmarks/*.sh docker/*.sh launch/*.sh tests/*/*.sh)

# The tests start hundreds of processes, each of which would compile everything anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-jit test-script test-slow test-openmpi test-oldest test-newest test-cluster test-gpu test-stand-in test-image bench bench-peers bench-gpu docs lint clean

demo: export HEIGHTS := $(value FILE)
demo: $(VENV)/.has-demo
	$(BIN)/mpishard run --numpy examples/erosion.py $(if $(FILE),"$$HEIGHTS")

test: $(VENV)/.has-test
	$(BIN)/python -m pytest $(WORKERS) -m "not slow"

test-jit: $(VENV)/.has-test
	CHECK_UNDER_JIT=traced $(BIN)/python -m pytest $(WORKERS) tests/arrays
	CHECK_UNDER_JIT=recorded $(BIN)/python -m pytest $(WORKERS) tests/arrays

test-script: $(VENV)/.has-test
	CHECK_AS_SCRIPT=1 MPISHARD_MIN_ELEMENTS=0 $(BIN)/python -m pytest $(WORKERS) $(THROUGH_A_CONTROLLER)
	CHECK_AS_SCRIPT=1 MPISHARD_MIN_ELEMENTS=12 $(BIN)/python -m pytest $(WORKERS) $(THROUGH_A_CONTROLLER)

test-slow: $(VENV)/.has-test
	$(BIN)/python -m pytest $(WORKERS) -m slow

test-openmpi: $(OPENMPI)/.ready
	$(OPENMPI)/bin/python -m pytest $(WORKERS) -m "jobs and not one_mpi"

test-oldest: $(OLDEST)/.ready
	$(OLDEST)/bin/python -m pytest $(WORKERS) $(ON_OTHER_VERSIONS) $(WITH_H5PY)

test-newest: $(NEWEST)/.ready
	$(NEWEST)/bin/python -m pytest $(WORKERS) $(ON_OTHER_VERSIONS)

# As root, with the Debian packages that .ci/run lists.
test-cluster: $(VENV)/.has-test $(OPENMPI)/.ready
	$(BIN)/python -m pytest tests/cluster
	$(OPENMPI)/bin/python -m pytest tests/cluster -m "not one_mpi"

# This and bench-gpu install nothing. They take the CuPy and the MPI that PYTHON has.
test-gpu:
	$(PYTHON) tests/gpu/run.py

test-stand-in: $(VENV)/.has-test
	$(BIN)/python tests/gpu/run.py --stand-in --seconds 60
	PYTHONPATH=tests/support/as_cupy:tests $(BIN)/python benchmarks/gpu.py --side 300

test-image:
	docker/check_image.sh $(BUILD_OPTIONS)

bench: $(VENV)/.has-test
	$(BIN)/python benchmarks/run.py
	$(BIN)/python benchmarks/physics/run.py
	$(BIN)/mpishard run -n 2 benchmarks/datasets.py
	$(BIN)/mpishard run -n 2 benchmarks/krylov.py
	$(BIN)/mpishard run -n 2 benchmarks/dense.py
	$(BIN)/mpishard run -n 2 benchmarks/walks.py
	$(BIN)/python benchmarks/scripts.py
	$(BIN)/python benchmarks/planning.py
	$(BIN)/python benchmarks/compiling.py
	$(BIN)/python benchmarks/service.py

bench-peers: $(PEERS)/.ready
	$(PEERS)/bin/python benchmarks/peers/run.py $(OPTIONS)

bench-gpu:
	PYTHONPATH=.:$$PYTHONPATH $(PYTHON) benchmarks/gpu.py

docs: $(VENV)/.has-docs
	$(BIN)/mkdocs build --strict

lint: $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/shellcheck $(SCRIPTS)
	$(BIN)/hadolint docker/*.Dockerfile
	for section in post environment runscript test; do \
		awk -v name=%$$section '{ print at == name && !/^%/ ? $$0 : "" } /^%/ { at = $$1 }' \
			docker/mpishard.def | $(BIN)/shellcheck --shell=sh - || exit; \
	done

clean:
	rm -rf $(VENV) $(OPENMPI) $(OLDEST) $(NEWEST) $(VENV)-uv $(PEERS) build

$(BIN)/pip $(OPENMPI)/bin/pip $(PEERS)/bin/pip:
	$(PYTHON) -m venv $(@:/bin/pip=)

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[mpich,$*]"
	touch $@

$(OPENMPI)/.ready: pyproject.toml | $(OPENMPI)/bin/pip
	$(@D)/bin/python -m pip install --quiet --editable ".[openmpi,test]"
	touch $@

$(UV):
	$(PYTHON) -m venv $(VENV)-uv
	$(@D)/python -m pip install --quiet uv

$(OLDEST)/.ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(OLDEST_PYTHON) $(@D)
	$(INSTALL_WHEELS) --resolution lowest-direct
	touch $@

# Numba would hold NumPy back, and h5py has no wheel for the newest Python.
$(NEWEST)/.ready: pyproject.toml | $(UV)
	$(UV) venv --quiet --clear --python $(NEWEST_PYTHON) $(@D)
	printf '%s\n' numba h5py >$(@D)/excluded
	$(INSTALL_WHEELS) --excludes $(@D)/excluded
	touch $@

$(PEERS)/.ready: pyproject.toml | $(PEERS)/bin/pip
	$(@D)/bin/python -m pip install --quiet --editable ".[mpich,plot]" jax "dask[array]" numba
	@$(@D)/bin/python -m pip install --quiet mpi4py-fft || { \
		echo "mpi4py-fft did not install. It is built from source, with a C compiler, Python's headers and FFTW."; \
		echo "On Debian: apt-get install gcc python3-dev libfftw3-dev. For an FFTW of your own, set FFTW_ROOT."; \
		exit 1; } >&2
	touch $@
