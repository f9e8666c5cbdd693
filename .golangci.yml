version: "2"

run:
  build-tags: [pagila, airflow, leaks]

formatters:
  enable: [goimports]
  settings:
    goimports:
      local-prefixes: [github.com/pgsilt]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

linters:
  default: standard
  enable: [bodyclose, copyloopvar, depguard, errorlint, misspell, nilerr, nolintlint, revive, unconvert, unparam, usestdlibvars, wastedassign]
  exclusions:
    presets: [std-error-handling]
  settings:
    # A package imports only from the layers before its own. Each rule denies the
    # packages of one layer to the files of that layer and of those before it.
    depguard:
      rules:
        layer-1:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/checkpoint$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/schema$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/pg$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/progress$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/localpg$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/embedded$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/store$, desc: it is not in an earlier layer}
        layer-2:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store,internal/change,internal/metrics}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/internal/change$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/metrics$, desc: it is not in an earlier layer}
        layer-3:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store,internal/change,internal/metrics,internal/codec,internal/config,internal/digest}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/internal/codec$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/config$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/digest$, desc: it is not in an earlier layer}
        layer-4:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store,internal/change,internal/metrics,internal/codec,internal/config,internal/digest,internal/catalog,internal/ledger}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/internal/catalog$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/ledger$, desc: it is not in an earlier layer}
        layer-5:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store,internal/change,internal/metrics,internal/codec,internal/config,internal/digest,internal/catalog,internal/ledger,capture,sink,internal/evolve,internal/lease,internal/task}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/capture$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/sink$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/evolve$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/lease$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/task$, desc: it is not in an earlier layer}
        layer-6:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store,internal/change,internal/metrics,internal/codec,internal/config,internal/digest,internal/catalog,internal/ledger,capture,sink,internal/evolve,internal/lease,internal/task,sink/clickhouse,sink/jetstream}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/sink/clickhouse$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/sink/jetstream$, desc: it is not in an earlier layer}
        layer-7:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store,internal/change,internal/metrics,internal/codec,internal/config,internal/digest,internal/catalog,internal/ledger,capture,sink,internal/evolve,internal/lease,internal/task,sink/clickhouse,sink/jetstream,internal/proof,internal/pgwrite,internal/toast,internal/feed}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/internal/proof$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/pgwrite$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/toast$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/feed$, desc: it is not in an earlier layer}
        layer-8:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store,internal/change,internal/metrics,internal/codec,internal/config,internal/digest,internal/catalog,internal/ledger,capture,sink,internal/evolve,internal/lease,internal/task,sink/clickhouse,sink/jetstream,internal/proof,internal/pgwrite,internal/toast,internal/feed,internal/reconcile,internal/restore,internal/audit,internal/replay,retention,internal/publish,internal/replica,internal/export,internal/backup,internal/purge}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/internal/reconcile$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/restore$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/audit$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/replay$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/retention$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/publish$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/replica$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/export$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/backup$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/purge$, desc: it is not in an earlier layer}
        layer-9:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store,internal/change,internal/metrics,internal/codec,internal/config,internal/digest,internal/catalog,internal/ledger,capture,sink,internal/evolve,internal/lease,internal/task,sink/clickhouse,sink/jetstream,internal/proof,internal/pgwrite,internal/toast,internal/feed,internal/reconcile,internal/restore,internal/audit,internal/replay,retention,internal/publish,internal/replica,internal/export,internal/backup,internal/purge,internal/preflight,internal/rehearse}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/internal/preflight$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/rehearse$, desc: it is not in an earlier layer}
        layer-10:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store,internal/change,internal/metrics,internal/codec,internal/config,internal/digest,internal/catalog,internal/ledger,capture,sink,internal/evolve,internal/lease,internal/task,sink/clickhouse,sink/jetstream,internal/proof,internal/pgwrite,internal/toast,internal/feed,internal/reconcile,internal/restore,internal/audit,internal/replay,retention,internal/publish,internal/replica,internal/export,internal/backup,internal/purge,internal/preflight,internal/rehearse,internal/pipeline}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/internal/pipeline$, desc: it is not in an earlier layer}
        layer-11:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store,internal/change,internal/metrics,internal/codec,internal/config,internal/digest,internal/catalog,internal/ledger,capture,sink,internal/evolve,internal/lease,internal/task,sink/clickhouse,sink/jetstream,internal/proof,internal/pgwrite,internal/toast,internal/feed,internal/reconcile,internal/restore,internal/audit,internal/replay,retention,internal/publish,internal/replica,internal/export,internal/backup,internal/purge,internal/preflight,internal/rehearse,internal/pipeline,internal/app,internal/console}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/internal/app$, desc: it is not in an earlier layer}
            - {pkg: github.com/pgsilt/pgsilt/internal/console$, desc: it is not in an earlier layer}
        layer-12:
          files: ['**/{internal/problem,internal/dialect,checkpoint,internal/schema,internal/pg,internal/progress,internal/localpg,internal/embedded,internal/store,internal/change,internal/metrics,internal/codec,internal/config,internal/digest,internal/catalog,internal/ledger,capture,sink,internal/evolve,internal/lease,internal/task,sink/clickhouse,sink/jetstream,internal/proof,internal/pgwrite,internal/toast,internal/feed,internal/reconcile,internal/restore,internal/audit,internal/replay,retention,internal/publish,internal/replica,internal/export,internal/backup,internal/purge,internal/preflight,internal/rehearse,internal/pipeline,internal/app,internal/console,internal/api}/*.go', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/internal/api$, desc: it is not in an earlier layer}
        testenv:
          files: ['!**/testenv/**', '!$test']
          deny:
            - {pkg: github.com/pgsilt/pgsilt/testenv, desc: it is never in the binary}
