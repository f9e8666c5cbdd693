// Package metrics counts what this process stores. All else that is measured is read when it is asked for.
package metrics

import (
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/pgsilt/pgsilt/internal/schema"
)

// Way is how versions reach the archive.
type Way string

// The ways. A repair counts as a copy.
const (
	Stream Way = "stream"
	Copy   Way = "copy"
)

// Rows counts versions, by table and way.
var Rows = prometheus.NewCounterVec(prometheus.CounterOpts{Name: "pgsilt_rows_stored_total", Help: "Versions that this process has written to the archive."}, []string{"table", "way"})

var total atomic.Uint64

// Stored counts some.
func Stored(table schema.Name, way Way, rows int) {
	Rows.WithLabelValues(strings.ToValidUTF8(table.String(), "?"), string(way)).Add(float64(rows))
	total.Add(uint64(rows))
}

// Total is the sum of Rows.
func Total() uint64 { return total.Load() }
