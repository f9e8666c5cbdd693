package scenario

import (
	"os"
	"path/filepath"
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

// The first release made the backup: it retired January, erased row 1, put a hold on row 2, and backed up before and after row 6 came.
func TestAFormat1BackupOpensWhole(t *testing.T) {
	t.Parallel()
	e := testenv.New(t).Configure("ev")
	require.NoError(t, os.CopyFS(filepath.Join(e.Dir, "vault"), os.DirFS("testdata/backup_format1")))
	says(t, e.Must("backup", "verify", "--from", "vault"), "1 receipt")
	e.Must("backup", "restore", "--from", "vault", "--offline")
	require.Equal(t, "2\theld\n3\tfine\n4\t\\N\n5\tlive\n6\tlater", e.Read("SELECT id, v FROM ev ORDER BY id"))
	require.Equal(t, []string{"case"}, holdNames(e))
	says(t, e.Must("audit", "ev"), "request 17")
	require.NotContains(t, e.Must("backup", "--to", "vault", "--offline").Text(), "mended")
}
