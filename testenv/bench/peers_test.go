package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func timed(work func()) time.Duration {
	began := time.Now()
	work()
	return time.Since(began)
}

// quiet waits out ClickHouse's merges, so that nobody pays for the one before.
func quiet(b *testing.B, e *testenv.Env) {
	testenv.Eventually(b, "merges to end", func() bool { return e.Admin("SELECT count() FROM system.merges") == "0" })
}

// materialized is ClickHouse's own replicator, with its default settings. Those do not fsync.
type materialized struct {
	b      *testing.B
	e      *testenv.Env
	tables string
}

func (m materialized) name() string { return m.e.Name + "_peer" }

func (m materialized) create(rows int) {
	m.e.Admin(fmt.Sprintf(`CREATE DATABASE %s ENGINE = MaterializedPostgreSQL('127.0.0.1:%d', '%s', 'postgres', '%s')
		SETTINGS materialized_postgresql_tables_list = '%s', materialized_postgresql_use_unique_replication_consumer_identifier = 1`,
		m.name(), m.e.Server.Port, m.e.Name, m.e.Server.Password, m.tables))
	m.await(rows)
}

// await counts the rows in its parts, which costs it nothing.
func (m materialized) await(rows int) {
	sql := fmt.Sprintf("SELECT count() > %d FROM system.tables WHERE database = '%s'", strings.Count(m.tables, ","), m.name())
	if rows > 0 {
		sql = fmt.Sprintf("SELECT sum(rows) >= %d FROM system.parts WHERE active AND database = '%s'", rows, m.name())
	}
	m.until(sql)
}

func (m materialized) until(sql string) {
	for deadline := time.Now().Add(20 * time.Minute); m.e.Admin(sql) != "1"; time.Sleep(50 * time.Millisecond) {
		require.True(m.b, time.Now().Before(deadline), "MaterializedPostgreSQL did not finish")
	}
}

// pause lets a backlog build up. The peer cannot be detached, so its idle
// PostgreSQL backend is frozen, and answers its next poll on resume.
func (m materialized) pause() (resume func()) {
	const idle = "SELECT pid FROM pg_stat_activity WHERE state = 'idle' AND query LIKE '%pg_logical_slot_peek%'"
	var pid int
	testenv.Eventually(m.b, "the peer to poll", func() bool {
		found := m.e.Value(idle)
		if pid, _ = strconv.Atoi(found); pid == 0 {
			return false
		}
		require.NoError(m.b, syscall.Kill(pid, syscall.SIGSTOP))
		return m.e.Value(idle) == found || syscall.Kill(pid, syscall.SIGCONT) != nil
	})
	return func() { require.NoError(m.b, syscall.Kill(pid, syscall.SIGCONT)) }
}

// drop first requires a query to give the same there as in the source.
func (m materialized) drop(check string) {
	want := m.e.Value(check)
	m.e.AwaitRead(want, strings.Replace(check, "FROM ", "FROM "+m.name()+".", 1))
	m.e.Admin("DROP DATABASE " + m.name() + " SYNC")
}

// subscriber makes PostgreSQL's own, in another database of the same server, and returns what times it on the backlog. It has its default settings, which commit without waiting for fsync.
func subscriber(b *testing.B, e *testenv.Env, w workload) func() time.Duration {
	target := testenv.NewDatabase(b, e.Server)
	e.Exec("CREATE PUBLICATION native FOR TABLE t", "SELECT pg_create_logical_replication_slot('native', 'pgoutput')")
	target.Exec(w.create(), "CREATE SUBSCRIPTION native CONNECTION '"+e.URL+"' PUBLICATION native WITH (binary, create_slot = false, copy_data = false, enabled = false)")
	return func() time.Duration {
		took := timed(func() {
			target.Exec("ALTER SUBSCRIPTION native ENABLE")
			testenv.Patiently(b, "the subscriber", func() bool { return target.Value(fmt.Sprint("SELECT count(*) FROM t WHERE id = ", w.rows)) == "1" })
		})
		const sum = "SELECT count(*), sum(id) FROM t"
		require.Equal(b, e.Value(sum), target.Value(sum))
		target.Exec("DROP SUBSCRIPTION native", "DROP TABLE t", "CHECKPOINT")
		return took
	}
}

// copyByFunction copies a table into one named copied, with fsync.
func copyByFunction(e *testenv.Env, table string) {
	e.Admin("CREATE DATABASE IF NOT EXISTS " + e.Name)
	e.Admin(fmt.Sprintf(`CREATE TABLE %s.copied ENGINE = MergeTree ORDER BY id SETTINGS fsync_after_insert = 1, fsync_part_directory = 1
		AS SELECT * FROM postgresql('127.0.0.1:%d', '%[1]s', '%[3]s', 'postgres', '%s')`, e.Name, e.Server.Port, table, e.Server.Password))
}

// bareCopy reads the table in binary and keeps nothing. It returns the size of what it read.
func bareCopy(b *testing.B, e *testenv.Env) int64 {
	var size counter
	_, err := e.Conn.PgConn().CopyTo(context.Background(), &size, "COPY t TO STDOUT (FORMAT binary)")
	require.NoError(b, err)
	return int64(size)
}

type counter int64

func (c *counter) Write(data []byte) (int, error) {
	*c += counter(len(data))
	return len(data), nil
}

// copyFromFile times the server loading a binary file of its own into an empty table like t.
func copyFromFile(b *testing.B, e *testenv.Env) time.Duration {
	path := filepath.Join(e.Server.Dir, "rows.bin")
	e.Exec("COPY t TO '"+path+"' (FORMAT binary)", "CREATE TABLE loaded (LIKE t INCLUDING ALL)", "CHECKPOINT")
	took := timed(func() { e.Exec("COPY loaded FROM '" + path + "' (FORMAT binary)") })
	e.Exec("DROP TABLE loaded")
	require.NoError(b, os.Remove(path))
	return took
}
