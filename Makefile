# Every target sets up what it needs in $(VENV).
PYTHON ?= python3
VENV ?= .venv
PY := $(VENV)/bin/python
PIP := $(PY) -m pip --disable-pip-version-check install -qq
PYTEST := $(PY) -m pytest -q $(ARGS)
C_WARNINGS := -std=c11 -Wall -Wextra -Wpedantic -Wshadow -Wconversion -Werror
OTHER_PYTHONS := 3.10 3.13 3.14t
COMPILED := $(wildcard csrc/*.[ch] csrc/*/*.[ch] tfptr/core/*.h tfptr/core/*.py tfptr/core/*.pxd) \
    tfptr/framework/buffer_data.py tfptr/framework/dims.py \
    $(addprefix tfptr/batching/,c_types.pxd reading.py transfer.py results.py sending.py sequences.py) \
    $(addprefix tfptr/batching/,requests.py scheduling.py) \
    $(addprefix tfptr/tf/,c_types.h c_types.pxd lists.py tensors.py calls.py)
SOURCE_FOLDERS := csrc tfptr tests examples benchmarks
# What a copy of the tree needs to build and to run the Python tests.
COPIED := LICENSE MANIFEST.in README.md build_ffi.py pyproject.toml benchmarks csrc docs examples stubs tests tfptr

.PHONY: docs demo test test-all test-asan test-install test-numpy test-platforms cross-compile wheels \
    coverage fuzz soak bench chart lint format clean

demo: $(VENV)/.built
	$(PY) examples/quickstart.py $(if $(FILE),"$(FILE)")

test: $(VENV)/.dev $(VENV)/.built
	$(PYTEST)

# Each Python gets an environment of its own; micromamba fetches them from conda-forge.
test-all: test $(foreach version,$(OTHER_PYTHONS),build/pythons/$(version))
	for version in $(OTHER_PYTHONS); do \
	    $(MAKE) test VENV=.venv-$$version PYTHON=build/pythons/$$version/bin/python || exit 1; \
	done

build/pythons/%t:
	micromamba create --yes --quiet --prefix $(abspath $@) -c conda-forge python-freethreading=$*

build/pythons/%:
	micromamba create --yes --quiet --prefix $(abspath $@) -c conda-forge python=$*

# The README's command, on the oldest and the newest versions that it allows. It downloads 1 GB.
test-install: build/pythons/3.10 build/pythons/3.14
	$(PYTHON) -m tests.tf.check_install --oldest build/pythons/3.10/bin/python
	$(PYTHON) -m tests.tf.check_install build/pythons/3.14/bin/python

# These watch resident memory, which ASan's quarantine of freed blocks makes grow.
RSS_TESTS := test_memory.py::test_memory_is_flat test_memory.py::test_long_strings

# Builds in a copy of the tree, since an instrumented extension loads only under the preload.
test-asan: $(VENV)/.dev
	rm -rf build/asan && mkdir -p build/asan
	cp -r $(COPIED) build/asan
	cd build/asan && TFPTR_CFLAGS='-fsanitize=address -g' $(abspath $(PY)) build_ffi.py
	cd build/asan && PYTHONMALLOC=malloc ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	    LD_PRELOAD="$(foreach name,libasan.so libstdc++.so.6,$(shell $(CC) -print-file-name=$(name)))" \
	    $(abspath $(PY)) -m pytest -q $(ARGS) --ignore=tests/c --ignore=tests/fuzz \
	    --ignore=tests/test_docs.py --ignore=tests/process/test_package.py \
	    $(addprefix --deselect=tests/tf/,$(RSS_TESTS))

# Cython's line tracing fails under a trace function that is written in Python.
DEBUGGER_TEST := tests/process/test_tools.py::test_a_debugger_that_shows_every_local_changes_nothing

# The traced build is in a copy of the tree too. The last step runs the whole suite without tracing.
coverage: $(VENV)/.dev $(VENV)/.built
	rm -rf build/traced && mkdir -p build/traced
	cp -r $(COPIED) build/traced
	cd build/traced && TFPTR_COVERAGE=1 $(abspath $(PY)) build_ffi.py
	cd build/traced && $(abspath $(PY)) -m coverage run -m pytest -q $(ARGS) --ignore=tests/c \
	    --ignore=tests/fuzz --deselect=$(DEBUGGER_TEST)
	cd build/traced && $(abspath $(PY)) -m coverage combine --quiet
	cd build/traced && $(abspath $(PY)) -m tests.compiled_coverage
	cd build/traced && $(abspath $(PY)) -m coverage report
	$(PY) -m tests.c.line_coverage $(ARGS)

fuzz: $(VENV)/.created
	$(PY) -m tests.fuzz.run $(DURATION)

soak: $(VENV)/.created
	$(PY) -m tests.c.soak $(DURATION)

test-numpy: $(VENV)/.dev $(VENV)/.built
	$(PY) -m tests.runtime.numpy_suite

# These three need Debian on x86-64. They install their tools, through pip, apt and micromamba.
test-platforms: $(VENV)/.dev
	$(PY) -m tests.platforms.run $(STEPS) -- $(ARGS)

cross-compile: $(VENV)/.created
	$(PY) -m tests.platforms.run cross-compile

wheels: $(VENV)/.dev
	$(PY) -m tests.platforms.run manylinux-wheel

bench: $(VENV)/.dev $(VENV)/.built
	$(PYTEST) benchmarks

docs: $(VENV)/.dev $(VENV)/.built
	$(PY) -m mkdocs build --quiet

chart: $(VENV)/.dev
	$(PY) -m benchmarks.publish

# c_api.h includes the core's other headers. They call NumPy through a table of void pointers, which
# -Wpedantic forbids, and only the generated code uses their functions.
lint: $(VENV)/.dev
	$(PY) -m ruff check .
	$(PY) -m ruff format --check .
	$(PY) -m mypy
	$(VENV)/bin/lint-imports --no-logo --cache-dir build/import-linter
	find $(SOURCE_FOLDERS) -name '*.[ch]' -o -name '*.cc' | xargs $(VENV)/bin/clang-format --dry-run --Werror
	mkdir -p build
	(echo '#include "tfptr.c"'; cd csrc; printf '#include "%s"\n' binding/*.c) | \
	    $(CC) $(C_WARNINGS) -O2 -Icsrc -xc -c -o build/lint.o -
	$(CC) $(C_WARNINGS) -Wno-pedantic -Wno-unused-function -O2 -xc -c -o build/lint.o tfptr/core/c_api.h -Icsrc \
	    -isystem "$$($(PY) -c 'import sysconfig; print(sysconfig.get_path("include"))')"

format: $(VENV)/.dev $(VENV)/.built
	$(PY) stubs/write_native.py
	$(PY) -m ruff check --fix .
	$(PY) -m ruff format .
	find $(SOURCE_FOLDERS) -name '*.[ch]' -o -name '*.cc' | xargs $(VENV)/bin/clang-format -i

clean:
	rm -rf build dist *.egg-info tfptr/*.so tfptr/*/*.so $(VENV)/.built

$(VENV)/.created:
	$(PYTHON) -m venv $(VENV)
	$(PIP) 'pip>=25.1'
	touch $@

# An editable install does not notice changes to what is compiled, so this does.
$(VENV)/.built: $(VENV)/.created pyproject.toml build_ffi.py $(COMPILED)
	$(PIP) --editable .
	$(PY) -m compileall -q tfptr
	touch $@

$(VENV)/.dev: $(VENV)/.created pyproject.toml
	$(PIP) --group dev
	$(PIP) --editable '.[tensorflow-cpu]' || echo "No TensorFlow for this Python: its tests will skip."
	touch $@
