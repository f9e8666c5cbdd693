package bench

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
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
	b *testing.B
	e *testenv.Env
}

func (m materialized) name() string { return m.e.Name + "_peer" }

func (m materialized) create(rows int) {
	m.e.Admin(fmt.Sprintf(`CREATE DATABASE %s ENGINE = MaterializedPostgreSQL('127.0.0.1:%d', '%s', 'postgres', '%s')
		SETTINGS materialized_postgresql_tables_list = 't', materialized_postgresql_use_unique_replication_consumer_identifier = 1`,
		m.name(), m.e.Server.Port, m.e.Name, m.e.Server.Password))
	m.await(rows)
}

// await counts the rows in its parts, which costs it nothing.
func (m materialized) await(rows int) {
	sql := fmt.Sprintf("SELECT count() > 0 AND sum(total_rows) >= %d FROM system.tables WHERE database = '%s'", rows, m.name())
	if rows > 0 {
		sql = fmt.Sprintf("SELECT sum(rows) >= %d FROM system.parts WHERE active AND database = '%s'", rows, m.name())
	}
	for deadline := time.Now().Add(20 * time.Minute); m.e.Admin(sql) != "1"; time.Sleep(50 * time.Millisecond) {
		require.True(m.b, time.Now().Before(deadline), "MaterializedPostgreSQL did not finish")
	}
}

// pause lets a backlog build up. The peer cannot be detached, so its idle
// PostgreSQL backend is frozen, and answers its next poll on resume.
func (m materialized) pause() (resume func(rows int)) {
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
	return func(rows int) {
		require.NoError(m.b, syscall.Kill(pid, syscall.SIGCONT))
		m.await(rows)
	}
}

func (m materialized) drop() {
	require.Equal(m.b, m.e.Value("SELECT count(*), sum(id) FROM t"), m.e.Admin("SELECT count(), sum(id) FROM "+m.name()+".t"))
	m.e.Admin("DROP DATABASE " + m.name() + " SYNC")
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
