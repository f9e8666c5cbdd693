LINT_VERSION := v2.15.0
LINT := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/pgsilt/golangci-lint-$(LINT_VERSION)/golangci-lint
FUZZTIME ?= 20s
CHECKS ?= 200
BENCH ?= .
SEED ?= 1
FAULTS ?= 1002
# The campaign's layouts run side by side as far as each has two cores. With less, the writers outrun the pipeline.
LAYOUTS_AT_ONCE = $(shell echo $$(( ($$(nproc) + 1) / 2 )))
LAYOUT ?= .
RUN ?= .
RACE_FAULTS ?= 150
CORE := EveryKindOfChange|EveryTypeComesBack|GeneratedColumns|ADamagedArchive|AWriteBetween|RetiredRowsStay|KilledDuringThe|AGapStops|DeadlockVictim|ListedGrants|PeriodForeignKey|LosesItsIdentity

.PHONY: help build demo test lint bench fuzz properties pagila airflow race chaos huge upgrade core dist installed

help: ## list these targets
	@awk -F ':.*## ' '/^[a-z]+:.*## / { printf "%-11s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

build: ## build bin/pgsilt
	go build -o bin/pgsilt ./cmd/pgsilt

demo: build ## show the whole job on a throwaway PostgreSQL
	@scripts/need postgresql
	bin/pgsilt demo

test: ## run the tests on real servers; PG_BIN=DIR chooses the PostgreSQL, and ARCHIVE=URL a ClickHouse server
	@scripts/need postgresql pgbouncer partman chromium zookeeper
	@PGSILT_TEST_ARCHIVE=$$ARCHIVE go test -count=1 -p 1 -parallel 4 -timeout 60m ./...

lint: $(LINT) ## run go vet and golangci-lint
	go vet -tags pagila,airflow,leaks ./...
	$(LINT) run

bench: ## time pgsilt beside its peers; BENCH=NAME for one, ARGS='-rows N -rounds N', PAGILA=DIR
	@scripts/need postgresql
	PAGILA=$(abspath $(PAGILA)) go test ./testenv/bench -run '^$$' -bench $(BENCH) -benchtime 1x -timeout 2h $(ARGS)

fuzz: ## run every fuzz target for FUZZTIME
	@set -e; for file in $$(grep -rl --include '*_test.go' '^func Fuzz' .); do \
		for target in $$(sed -n 's/^func \(Fuzz[A-Za-z]*\).*/\1/p' $$file); do \
			echo $$target; go test $$(dirname $$file) -run '^$$' -fuzz "^$$target$$" -fuzztime $(FUZZTIME); \
		done; \
	done

properties: ## run CHECKS random schemas, and as many with random DDL, from a new seed
	@scripts/need postgresql
	go test -count=1 -timeout 4h ./testenv/scenario -run Random -rapid.checks $(CHECKS) -rapid.seed 0

pagila: ## run the whole job on the Pagila sample; PAGILA=DIR holds its two SQL files
	@scripts/need postgresql
	PAGILA=$(abspath $(PAGILA)) go test -count=1 -tags pagila ./testenv/scenario -run Pagila

airflow: ## run the whole job on Airflow's schema, under writes; AIRFLOW=DIR holds its schema.sql
	@scripts/need postgresql
	AIRFLOW=$(abspath $(AIRFLOW)) go test -count=1 -tags airflow ./testenv/scenario -run Airflow

chaos: ## run a campaign of FAULTS faults, drawn from SEED; LAYOUT=direct runs only that third
	@scripts/need postgresql
	go test -count=1 -v -parallel $(LAYOUTS_AT_ONCE) -timeout 12h ./testenv/chaos -run 'Campaign/$(LAYOUT)' -seed $(SEED) -faults $(FAULTS)

race: ## run the scenarios that match RUN, and RACE_FAULTS faults, with the race detector and a check for leaked goroutines
	@scripts/need postgresql pgbouncer partman chromium zookeeper gcc
	go test -race -count=1 -parallel 2 -timeout 2h ./testenv/scenario -run '$(RUN)'
	go test -race -count=1 -parallel $(LAYOUTS_AT_ONCE) -timeout 2h ./testenv/chaos -run 'Campaign/$(LAYOUT)' -seed $(SEED) -faults $(RACE_FAULTS)

huge: ## pass transactions of 10 million rows to a slow archive
	@scripts/need postgresql
	go test -count=1 -v -parallel 1 -timeout 1h ./testenv/scenario -run HugeTransaction -huge 10000000

upgrade: ## upgrade to, and fail over on, the PostgreSQL whose programs are in PG_NEW_BIN
	@scripts/need postgresql
	@test -x "$(PG_NEW_BIN)/initdb" || { echo "Set PG_NEW_BIN to the folder of a newer PostgreSQL's initdb." >&2; exit 1; }
	PG_NEW_BIN=$(PG_NEW_BIN) go test -count=1 -parallel 3 ./testenv/scenario -run Upgrade
	PG_BIN=$(PG_NEW_BIN) go test -count=1 -parallel 3 ./testenv/scenario -run Promoted

core: ## run the tests of the seven promises; PG_BIN=DIR chooses the PostgreSQL
	@scripts/need postgresql
	go test -count=1 -parallel 4 ./testenv/scenario -run '$(CORE)'

dist: ## build an archive and a .deb in dist/; VERSION names them
	@scripts/need
	scripts/dist

installed: dist ## install from dist/ and by go install, and run the demo as an ordinary user
	@scripts/need postgresql
	scripts/install-check

$(LINT):
	GOBIN=$(dir $@) go install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)
