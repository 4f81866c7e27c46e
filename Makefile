PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

# The tests start Python hundreds of times, and each would compile opgen anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: aten demo extended fuzz library lint models mutations test

demo: $(VENV)/installed
	cd "$$(mktemp -d)" && pwd \
	&& "$(BIN)/opgen" new-op swish_gate --formula "x * sigmoid(1.702 * x) * y" --platform cpu --platform cambricon \
	&& "$(BIN)/opgen" add-platform embedding --platform ascend950 \
	&& "$(BIN)/opgen" verify

test: lint
	"$(BIN)/opgen" generate --check
	"$(BIN)/pytest" -n auto -m "not extended"

# The slow tests that sweep what `make test` samples, such as every operator on one more platform.
extended: $(VENV)/installed
	"$(BIN)/pytest" -n auto -m extended

# Every ready-made spec of the library, with every check, on every platform that it lists.
library: $(VENV)/installed
	cd "$$(mktemp -d)" && pwd && cp -R "$(CURDIR)/specs/library" specs && "$(BIN)/opgen" generate && "$(BIN)/opgen" verify

# Every aten operator that opgen has a formula for, against OpInfo's samples and errors.
aten: $(VENV)/installed
	cd "$$(mktemp -d)" && pwd && "$(BIN)/python" "$(CURDIR)/tests/aten/generate.py" . cambricon \
	&& "$(BIN)/opgen" simulate cambricon "$(CURDIR)/tests/aten/sweep.py" --processes $$(nproc)

# The table of forms in every dialect of Triton, and then random programs from the seed FIRST on.
FIRST ?= 1000
COUNT ?= 5000
fuzz: $(VENV)/installed
	EVERY_DIALECT=1 "$(BIN)/pytest" --noconftest tests/language/against_torch.py
	EVERY_DIALECT=1 PRODUCT_SEEDS=$(FIRST):$$(($(FIRST) + 500)) "$(BIN)/pytest" --noconftest tests/language/products_against_torch.py
	IDENTITIES=700 "$(BIN)/pytest" --noconftest tests/language/identities.py
	"$(BIN)/python" tests/language/sweep.py $(FIRST) $(COUNT)
	UNIT_TESTS=1 "$(BIN)/python" tests/language/on_the_model.py table
	"$(BIN)/python" tests/language/on_the_model.py $(FIRST) 200

# A training step of each tiny family after `trace --add`, on simulated Cambricon and Ascend.
models: $(VENV)/installed
	EVERY_FAMILY=1 "$(BIN)/pytest" -s tests/test_trace.py -k training_step

mutations: $(VENV)/installed
	"$(BIN)/python" benchmarks/mutation/score.py

lint: $(VENV)/installed
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/mypy"
	"$(BIN)/lint-imports"

$(VENV)/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/pip" install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
