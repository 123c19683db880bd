# Uses the project's virtual environment where there is one.
VENV := $(abspath ../../.venv/bin)
tool = $(firstword $(wildcard $(VENV)/$(1)) $(1))
PYTHON ?= $(call tool,python3)
SOURCES := $(wildcard *.c)
FORMATTED := $(SOURCES) $(wildcard *.h ../../tests/limiter/*/*.[ch] ../../tests/standins/*.c ../../benchmarks/limiter*.c)

build/libqgpu.so: $(SOURCES) $(wildcard *.h) build.py
	$(PYTHON) build.py --output $@

.PHONY: lint format clean
lint:
	$(call tool,clang-format) --style=file:.clang-format --dry-run --Werror $(FORMATTED)
	$(call tool,clang-tidy) --quiet $(SOURCES) -- $$($(PYTHON) build.py --flags)
	cppcheck --quiet --error-exitcode=1 --enable=warning,performance,portability --std=c11 -D__x86_64__ $(SOURCES)

format:
	$(call tool,clang-format) --style=file:.clang-format -i $(FORMATTED)

clean:
	rm -rf build
