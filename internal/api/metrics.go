package api

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/metrics"
	"github.com/pgsilt/pgsilt/internal/task"
)

// scrape is the gauges of one reading.
type scrape []prometheus.Metric

func (scrape) Describe(chan<- *prometheus.Desc) {}

func (s scrape) Collect(out chan<- prometheus.Metric) {
	for _, metric := range s {
		out <- metric
	}
}

// gauge adds one. Labels has each name before its value.
func gauge[N int | int64 | uint64 | float64](s *scrape, name, help string, value N, labels ...string) {
	var names, values []string
	for pair := range slices.Chunk(labels, 2) {
		names, values = append(names, pair[0]), append(values, strings.ToValidUTF8(pair[1], "?"))
	}
	*s = append(*s, prometheus.MustNewConstMetric(prometheus.NewDesc("pgsilt_"+name, help, names, nil), prometheus.GaugeValue, float64(value), values...))
}

func one(yes bool) int { return map[bool]int{true: 1}[yes] }

func (s *Server) metrics() http.Handler {
	process := prometheus.NewRegistry()
	process.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), metrics.Rows)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 8*time.Second) // Prometheus gives up after ten
		defer cancel()
		var found scrape
		_, err := using(ctx, s, func(a *app.App) (none, error) { return none{}, found.read(ctx, a) })
		gauge(&found, "status_readable", "Whether the source and the archive could both be read.", one(err == nil))
		gauge(&found, "build_info", "The version and the pipeline's name.", 1, "version", app.Version(), "pipeline", s.config.Load().Name)
		reading := prometheus.NewRegistry()
		reading.MustRegister(found)
		promhttp.HandlerFor(prometheus.Gatherers{process, reading}, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	})
}

func (s *scrape) read(ctx context.Context, a *app.App) error {
	status, err := a.Status(ctx)
	if status == nil {
		return err
	}
	gauge(s, "running", "Whether some process runs the pipeline, with no error.", one(status.Running && status.Error == ""))
	gauge(s, "paused", "Whether retention, or mirroring too, is paused.", one(status.Paused != ""))
	gauge(s, "wal_held_bytes", "Log that the slot keeps on the source's disk.", status.WALHeld)
	gauge(s, "wal_limit_bytes", "The size at which the slot is lost, or 0.", status.WALLimit)
	if relay := status.Relay; relay != nil {
		gauge(s, "relay_capturing", "Whether capture fills the relay, with no error.", one(relay.Capturing && relay.Error == ""))
		gauge(s, "relay_bytes", "The size of the relay's stream.", relay.Bytes)
		gauge(s, "relay_max_bytes", "Its limit.", relay.MaxBytes)
	}
	if err != nil {
		return err
	}
	gauge(s, "lag_bytes", "Log that the archive has yet to show.", status.LagBytes)
	gauge(s, "lag_seconds", "The age of what the archive shows, while there is newer.", status.LagSeconds)
	gauge(s, "gap_open", "Whether a gap in the log is still to be mended.", one(status.Gap != ""))
	gauge(s, "losses", "Tables with retired rows that the archive lacks.", len(status.Losses))
	s.backup(status.Backup)
	for _, t := range status.Tables {
		last, err := a.LastTask(ctx, t.Name)
		if err != nil {
			return err
		}
		s.table(t)
		s.task(last)
	}
	consumers, err := a.Consumers(ctx)
	for _, c := range consumers {
		gauge(s, "consumer_lag_bytes", "Log between a consumer's position and the current one.", c.LagBytes, "consumer", c.Name, "table", c.Table)
		gauge(s, "consumer_resync_needed", "Whether the feed no longer has all that a consumer lacks.", one(c.Resync), "consumer", c.Name, "table", c.Table)
	}
	return err
}

func (s *scrape) backup(b *app.BackupStatus) {
	if b == nil {
		b = &app.BackupStatus{}
	}
	gauge(s, "backup_failing", "Whether the backup's place cannot be used, the last backup failed, or it is damaged.", one(b.Error != ""))
	gauge(s, "backup_overdue", "Whether two scheduled backups in a row have not happened.", one(b.Overdue))
	gauge(s, "backup_timestamp_seconds", "When the backup was made, or 0.", max(b.Made.Unix(), 0))
	if b.AgeSeconds != nil {
		gauge(s, "backup_age_seconds", "How long ago the backup was made.", *b.AgeSeconds)
	}
	if b.Error != "" {
		gauge(s, "backup_error_info", "1 for what is wrong with the backup.", 1, "error", fmt.Sprintf("%.300s", b.Error))
	}
}

func (s *scrape) table(t app.TableStatus) {
	state, _, _ := strings.Cut(strings.ReplaceAll(t.State, "not ", "not_"), " ")
	gauge(s, "table_state", "1 for the state that a table is in.", 1, "table", t.Name, "state", state)
	for kind, count := range map[string]int{"present": t.Segments, "retired": t.Retired, "unproven": t.Unproven} {
		gauge(s, "table_segments", "A table's partitions.", count, "table", t.Name, "kind", kind)
	}
	if p := t.LastProof; p != nil {
		gauge(s, "table_proof_timestamp_seconds", "When a table was last compared.", p.At.Unix(), "table", t.Name)
		gauge(s, "table_proof_equal", "Whether it then equalled its archive.", one(p.Equal), "table", t.Name)
	}
}

func (s *scrape) task(t *task.Task) {
	if t.ID == 0 {
		return
	}
	gauge(s, "task_state", "1 for the state of a table's latest task.", 1, "table", t.Table, "state", string(t.State))
	gauge(s, "task_start_timestamp_seconds", "When it began.", t.Started.Unix(), "table", t.Table)
	for _, sub := range t.Subtasks {
		labels := []string{"table", t.Table, "segment", sub.Segment, "state", sub.State}
		gauge(s, "subtask_rows", "Rows that a subtask of the latest task has removed.", sub.Rows, labels...)
		gauge(s, "subtask_freed_bytes", "Space that it has given back.", sub.Bytes, labels...)
		gauge(s, "subtask_seconds", "How long it has taken.", sub.Seconds, labels...)
	}
}
