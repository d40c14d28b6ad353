BIN := .venv/bin
VENV := .venv/installed
VERSION := $(shell sed -n 's/^__version__ = "\(.*\)"/\1/p' operator/gpurdma/__init__.py)
HELM = "$$($(BIN)/python -c 'from tests.lab.tools import tool; print(tool("helm"))')"
PATH_WITH = PATH="$$($(BIN)/python -c 'import sys, tests.lab.tools as t; print(t.search_path(*sys.argv[1:]))' $(1))"
BUILDER ?= docker

TEST_PACKAGES := ca-certificates git openssl python3-venv python3-pyverbs ibverbs-providers libibverbs-dev \
	gcc libc6-dev qemu-system-x86 busybox-static cpio kmod iproute2 mount ucx-utils
NODE_PACKAGES := buildah mmdebstrap debian-archive-keyring e2fsprogs libseccomp2 socat

.PHONY: help demo test-unit test test-node test-fabric test-release test-gpu bench lint generate image release publish packages perftest node-packages venv

help: ## List the targets
	@sed -n 's/^\([a-z%-]*\):.*## \(.*\)/\1|\2/p' Makefile | awk -F'|' '{printf "  %-12s %s\n", $$1, $$2}'

demo: $(VENV) ## Run the chart on a local control plane; KEEP=1 leaves it up until Ctrl-C
	@$(BIN)/python -m demo $(if $(KEEP),--keep)

test-unit: $(VENV) ## The quick tests, which need no root and no Debian package; ARGS go to pytest
	$(BIN)/pytest --numprocesses auto tests/unit -m "not pyverbs and not downloads and not slow" $(ARGS)

test: packages ## Unit, cluster and RDMA tests; ARGS go to pytest
	@$(MAKE) --no-print-directory venv
	@# A guest cannot keep bytecode, and is slow to make it.
	@$(BIN)/python -m compileall -q operator
	@# Much of the time goes to waiting, so there are more workers than a small machine has cores.
	$(BIN)/pytest -m "not node and not gpu and not fabric and not release" --numprocesses 3 --dist loadfile $(ARGS)

test-node: node-packages ## The image and the chart under a real kubelet, in a guest; needs root
	@$(MAKE) --no-print-directory venv
	$(BIN)/pytest tests/node $(ARGS)

test-fabric: packages ## Four real agents in a guest, whose switches break under jobs and under checks
	@$(MAKE) --no-print-directory venv
	@$(BIN)/python -m compileall -q operator
	$(BIN)/pytest tests/fabric $(ARGS)

test-release: ## Publish to a registry on loopback, and install and run what is there; needs root
	@scripts/install-packages $(TEST_PACKAGES) $(NODE_PACKAGES) podman runc pipx
	@$(MAKE) --no-print-directory venv
	$(BIN)/pytest tests/release tests/unit/project/test_release.py $(ARGS)

test-gpu: $(VENV) ## The tests that need an NVIDIA GPU
	$(BIN)/pytest -m gpu $(ARGS)

bench: node-packages bench-scale ## The operator at 5,000 nodes

bench-bandwidth: perftest

bench-fault: packages

bench-%: $(VENV) ## Any benchmark in tests/bench, by its name
	@# As in the image.
	@$(BIN)/python -m compileall -q operator
	$(BIN)/python -m tests.bench.$(subst -,_,$*) $(ARGS)

lint: $(VENV) ## ruff, mypy and the import contracts
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --explicit-package-bases scripts
	$(BIN)/lint-imports

# A generator that fails must not leave its file empty.
generated = $(BIN)/python -m $(1) > .venv/generated && cat .venv/generated > $(2)

generate: $(VENV) ## Write the CRD, the chart's generated files and the reference pages
	$(call generated,gpurdma.model.crd,crds/gpurdmacapabilities.yaml)
	$(call generated,gpurdma.model.check_crd,crds/gpurdmachecks.yaml)
	$(call generated,scripts.findings_page,docs/findings.md)
	$(BIN)/python -m scripts.generate_chart

image: ## Build and push IMAGE=REGISTRY/gpurdma; BUILD_ARGS go to the builder
	$(if $(IMAGE),,$(error Name the repository to push to: make image IMAGE=registry.example.com/gpurdma))
	$(BUILDER) build --build-arg VERSION=$(VERSION) $(BUILD_ARGS) --tag $(IMAGE):$(VERSION) .
	$(BUILDER) push $(IMAGE):$(VERSION)

release: DIST ?= dist
release: $(VENV) ## Build the wheel, the sdist and the packaged chart into dist/
	$(BIN)/python -m build --no-isolation --outdir "$(DIST)"
	$(HELM) package charts/gpurdma --destination "$(DIST)"

publish: DIST ?= dist
publish: $(VENV) ## Push the images and the chart to REGISTRY=HOST/PATH, and write the release's files into dist/
	$(if $(REGISTRY),,$(error Name the registry to push to: make publish REGISTRY=registry.example.com/team))
	@$(call PATH_WITH,helm oras syft) && export PATH && $(BIN)/python -m scripts.publish --dist "$(DIST)" \
		$(if $(PLATFORMS),--platforms "$(PLATFORMS)") $(if $(filter 1 true yes,$(PLAIN_HTTP)),--plain-http) \
		-- "$(REGISTRY)" $(if $(BASE_IMAGE),--build-arg "BASE_IMAGE=$(BASE_IMAGE)") $(BUILD_ARGS)

packages:
	@scripts/install-packages $(TEST_PACKAGES)

perftest:
	@scripts/install-packages $(TEST_PACKAGES) perftest

node-packages:
	@scripts/install-packages $(TEST_PACKAGES) $(NODE_PACKAGES)

venv: $(VENV)
	@:

$(VENV): requirements/dev.txt requirements/runtime.txt pyproject.toml
	@scripts/make-venv
	@touch $@
