package scenario

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// controlSchema describes every column, key and replica identity in the schema pgsilt.
const controlSchema = `
	SELECT relname, relreplident, relowner::regrole, attname, format_type(atttypid, atttypmod), attnotnull
	FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
	WHERE relnamespace = 'pgsilt'::regnamespace AND attnum > 0 AND NOT attisdropped ORDER BY relname, attnum`

func TestAFormat1ControlSchemaIsMigrated(t *testing.T) {
	t.Parallel()
	format1, err := os.ReadFile("testdata/control_format1.sql")
	require.NoError(t, err)
	e := testenv.New(t, ev, evRows, string(format1), "CREATE PUBLICATION third_party FOR ALL TABLES").Configure(evKept)
	e.Exec("INSERT INTO pgsilt.pipelines (name, format, archive, term, log) VALUES ('not_upgraded', 1, 'other', 1, 'not_upgraded')")
	before := e.Value(controlSchema)
	for _, command := range [][]string{{"status"}, {"check"}, {"retain"}, {"tasks"}, {"lease", "list"}} {
		e.Must(command...)
	}
	require.Equal(t, before, e.Value(controlSchema), "reading migrates nothing")

	e.Must(retainJanuary...)
	require.False(t, exists(e, "ev_jan"))
	e.Exec("INSERT INTO pgsilt.strays VALUES (1); DELETE FROM pgsilt.strays")
	require.Equal(t, "not_upgraded\t1\n"+e.Name+"\t2", e.Value("SELECT name, format FROM pgsilt.pipelines ORDER BY name"))

	fresh := testenv.New(t, ev).Configure("ev")
	fresh.Sync()
	require.Equal(t, fresh.Value(controlSchema), e.Value(controlSchema))
}

func TestAnUnreadableEntryIsAnErrorAndNoHealthyStatus(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev).Configure("ev")
	e.Sync()
	e.Exec("ALTER TABLE pgsilt.pipelines ALTER paused DROP NOT NULL; UPDATE pgsilt.pipelines SET paused = NULL")
	result := e.Expect(1, "status")
	require.Empty(t, result.Stdout)
	e.Expect(1, "pause")
}
