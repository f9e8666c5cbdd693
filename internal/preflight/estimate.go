package preflight

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jackc/pgx/v5"
	"github.com/klauspost/compress/snappy"
	"golang.org/x/sys/unix"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

// Estimate is about what the first copy will take.
type Estimate struct {
	Tables int `json:"tables"`
	// Bytes is their size in PostgreSQL, and DiskBytes in the archive.
	Bytes     uint64  `json:"bytes"`
	DiskBytes uint64  `json:"disk_bytes"`
	Hours     float64 `json:"hours"`
}

const (
	sampleBytes, sampleTime = 32 << 20, time.Second
	// copyShare is a copy's speed against that of only reading, as the benchmark finds it.
	copyShare = 0.7
)

var errEnough = errors.New("enough")

// Estimating sets the report's Estimate, if any table is still to be copied, from a timed and compressed sample of the largest.
func (r *Report) Estimating(ctx context.Context, db *pg.DB, c *config.Config, tables []*catalog.Table, state *clickhouse.State) error {
	e := &Estimate{}
	var oids []schema.OID
	for _, t := range catalog.Archived(tables) {
		if t.Problem == nil && (state == nil || state.Catalog.Named(t.Name) == nil || !state.IsWhole(state.Catalog.Named(t.Name).ID)) {
			e.Tables++
			for _, leaf := range t.Leaves {
				oids = append(oids, leaf.OID)
			}
		}
	}
	if len(oids) == 0 {
		return nil
	}
	var largest string
	var sample []byte
	var rows int
	var took time.Duration
	err := db.Read(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		err := conn.QueryRow(ctx, `SELECT sum(size)::int8, (array_agg(oid::regclass::text ORDER BY size DESC))[1] FROM unnest($1::oid[]) oid, coalesce(pg_table_size(oid), 0) size`, oids).
			Scan(&e.Bytes, &largest)
		if err != nil {
			return err
		}
		began := time.Now()
		return pg.CopyOut(ctx, conn.PgConn(), "SELECT * FROM ONLY "+largest, func(tuple []byte) error {
			if sample, rows, took = append(sample, tuple...), rows+1, time.Since(began); len(sample) > sampleBytes || took > sampleTime {
				return errEnough
			}
			return nil
		})
	})
	if rows == 0 { // it is empty or locked, or the report says why it cannot be read
		return ctx.Err()
	}
	if err != nil && !errors.Is(err, errEnough) && !pg.Busy(err) && !pg.Refused(err) {
		return err
	}
	rate := copyShare * float64(len(sample)) / took.Seconds()
	if len(sample) < 1<<20 { // too little to time
		rate = max(rate, 100e6)
	}
	if limit := c.Copy.MaxRate; limit.Rows {
		rate = min(rate, limit.PerSecond*float64(len(sample))/float64(rows))
	} else if limit.PerSecond > 0 {
		rate = min(rate, limit.PerSecond)
	}
	e.Hours, e.DiskBytes = float64(e.Bytes)/rate/3600, uint64(float64(e.Bytes)*float64(len(snappy.Encode(nil, sample)))/float64(len(sample)))
	r.Estimate = e
	var disk unix.Statfs_t
	if c.Archive == "" && (unix.Statfs(c.DataDir, &disk) == nil || unix.Statfs(filepath.Dir(c.DataDir), &disk) == nil) && disk.Bavail*uint64(disk.Bsize) < 2*e.DiskBytes {
		r.Notes = append(r.Notes, problem.New(fmt.Sprintf("data_dir has %s free, and with room to merge the archive needs about %s",
			humanize.Bytes(disk.Bavail*uint64(disk.Bsize)), humanize.Bytes(2*e.DiskBytes)), "put data_dir on a larger disk, or use a ClickHouse server"))
	}
	return nil
}
