package scenario

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/testenv"
)

const yearlyBackup = "backup: {to: vault, schedule: '0 0 1 1 *'}"

// fileIn returns the first file that matches a pattern in the pipeline's folder.
func fileIn(t *testing.T, e *testenv.Env, pattern string) string {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(e.Dir, pattern))
	require.NoError(t, err)
	require.NotEmpty(t, paths, pattern)
	return paths[0]
}

func rewrite(t *testing.T, path string, edit func([]byte) []byte) {
	t.Helper()
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(path, edit(content), 0o600))
}

func flipBit(content []byte) []byte {
	content[len(content)/2] ^= 1
	return content
}

func TestADamagedBackupHoldsRemovalUntilTheNextOneMendsIt(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, evRows, "CREATE TABLE other (id int PRIMARY KEY); INSERT INTO other VALUES (1)")
	e.ConfigureWith(yearlyBackup, evKept, "other")
	running(e)
	want := e.Value(allOfEv)
	e.Must("backup")
	for name, damage := range map[string]func(){
		"a missing file":       func() { require.NoError(t, os.Remove(fileIn(t, e, "vault/rows_1-*"))) },
		"a flipped bit":        func() { rewrite(t, fileIn(t, e, "vault/rows_1-*"), flipBit) },
		"another table's file": func() { rewrite(t, fileIn(t, e, "vault/rows_2-*"), func([]byte) []byte { return nil }) },
		"a torn manifest":      func() { rewrite(t, fileIn(t, e, "vault/backup.json"), func(b []byte) []byte { return b[:len(b)/2] }) },
		"an altered manifest": func() {
			rewrite(t, fileIn(t, e, "vault/backup.json"), func(b []byte) []byte { return []byte(strings.ReplaceAll(string(b), `"v"`, `"w"`)) })
		},
	} {
		t.Log(name)
		damage()
		says(t, e.Expect(3, retainJanuary...), "is damaged", "`pgsilt backup` mends")
		require.True(t, exists(e, "ev_jan"))
		says(t, e.Expect(3, "status"), "is damaged", "`pgsilt backup` ")
		says(t, e.Expect(3, "backup", "verify"), "is damaged")
		says(t, e.Must("backup"), "mended: ")
		e.Must("status")
	}
	e.Must(retainJanuary...)
	require.False(t, exists(e, "ev_jan"))

	other := e.Second().Configure("ev")
	other.Must("backup", "restore", "--from", filepath.Join(e.Dir, "vault"))
	require.Equal(t, want, other.Read(allOfEv))
}

func TestBackupVerifyChecksTheReceipts(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, evRows).Configure(evKept)
	e.Sync()
	says(t, e.Expect(2, "backup", "verify", "--from", "vault"), "there is no backup")
	e.Must("backup", "--to", "vault")
	e.Exec("UPDATE ev SET v = 'later' WHERE id = 1")
	e.Must(retainJanuary...)
	says(t, e.Expect(3, "backup", "verify", "--from", "vault"), "lacks 1 row of public.ev_jan")
	e.Must("backup", "--to", "vault")
	require.Equal(t, 1, testenv.JSON[app.VerifiedBackup](e, 0, "backup", "verify", "--from", "vault").Receipts)

	// The files of this one are as they were written, but the archive was wrong by then.
	e.Admin("ALTER TABLE " + e.Store() + ".rows_1 UPDATE c3 = 'rot' WHERE c1 = 2")
	e.Must("backup", "--to", "rotten")
	says(t, e.Expect(3, "backup", "verify", "--from", "rotten"), "public.ev_jan had 2 rows")
	require.NoDirExists(t, filepath.Join(e.Dir, "pgsilt-data", "pgsilt-backup-verify"))
}

func TestABackupPlaceThatCannotBeWrittenShowsEverywhere(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, evRows)
	api, blocker := e.Listen(), filepath.Join(e.Dir, "disk")
	require.NoError(t, os.WriteFile(blocker, nil, 0o600))
	e.ConfigureWith("backup: {to: disk/vault, schedule: '0 0 1 1 *'}", "{name: ev, retention: {keep: 1 month, export_to: disk/exports}}")
	checked := e.Expect(1, "check")
	says(t, checked, "disk/vault cannot be written", "disk/exports cannot be written", "is a file")
	require.NotContains(t, checked.Text(), "Ready")
	running(e) // mirroring does not depend on it
	says(t, e.Expect(3, "status"), "none in", "cannot be written")
	metrics := api.Expect(200, "GET /metrics", "")
	require.Contains(t, metrics, "\npgsilt_backup_failing 1\n")
	require.Regexp(t, `pgsilt_backup_error_info{error=".*cannot be written`, metrics)
	alerts, err := os.ReadFile("../../deploy/alerts.yaml")
	require.NoError(t, err)
	require.Contains(t, string(alerts), "expr: pgsilt_backup_failing == 1")

	e.Expect(1, "backup")
	require.NoError(t, os.Remove(blocker))
	e.Must("check")
	require.NoDirExists(t, blocker, "check changes nothing")
	require.NotZero(t, testenv.JSON[app.Status](e, 3, "status").Backup.Failed, "the last backup has failed all the same")
	e.Must("backup")
	require.NotNil(t, testenv.JSON[app.Status](e, 0, "status").Backup.AgeSeconds)
	metrics = api.Expect(200, "GET /metrics", "")
	require.Contains(t, metrics, "\npgsilt_backup_failing 0\n")
	require.Contains(t, metrics, "\npgsilt_backup_age_seconds ")

	require.NoError(t, os.RemoveAll(blocker))
	says(t, e.Expect(3, "status"), "is no longer there")
}

func TestCheckTriesTheBucket(t *testing.T) {
	t.Parallel()
	e, s3 := testenv.New(t, ev), testenv.NewS3(t)
	e.Environ = s3.Environ
	says(t, e.ConfigureWith("backup: {to: 's3://absent/b'}", "ev").Expect(1, "check"), "s3://absent/b cannot be written")
	e.ConfigureWith("backup: {to: 's3://vault/b'}", "ev").Must("check")
	left, err := filepath.Glob(filepath.Join(s3.Dir, "b", "*"))
	require.NoError(t, err)
	require.Empty(t, left)
}

func TestStatusExitsWith3WhileItShowsTrouble(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, evRows, "CREATE TABLE t (id int PRIMARY KEY)").Configure("ev", "t")
	e.Must("status")
	e.Sync()
	e.Must("status")
	e.Exec("ALTER TABLE t DROP CONSTRAINT t_pkey")
	says(t, e.Expect(3, "status"), "trouble: ")
	e.Exec("ALTER TABLE t ADD PRIMARY KEY (id)", "SELECT pg_drop_replication_slot('"+e.Name+"')")
	require.NotEmpty(t, testenv.JSON[app.Status](e, 3, "status").Gap)
	e.Sync()
	e.Must("status")

	e.Exec("UPDATE pgsilt.pipelines SET since = since - interval '4 days'")
	says(t, e.ConfigureWith("backup: {to: vault, schedule: '0 2 * * *'}", "ev", "t").Expect(3, "status"), "overdue")
	e.Must("backup")
	e.Must("status")
}

func TestABackupFromBeforeAnAlterationIsWhole(t *testing.T) {
	t.Parallel()
	for alteration, whole := range map[string]bool{"ADD x int, ADD y text": true, "DROP v, ADD x int": true, "ADD x int DEFAULT 7": false} {
		t.Run(alteration, func(t *testing.T) {
			t.Parallel()
			e := testenv.New(t, everyMode).ConfigureWith(yearlyBackup, everyPolicy[0], everyPolicy[1], everyPolicy[2])
			e.Sync()
			const rows = "SELECT id, day FROM %s ORDER BY id, day"
			tables, want := []string{"ev", "tr", "t"}, map[string]string{}
			e.Must("backup")
			shell(t, e, "cp -a vault before")
			for _, table := range tables {
				want[table] = e.Value(fmt.Sprintf(rows, table))
				e.Exec("ALTER TABLE " + table + " " + alteration)
			}
			e.Must("backup")
			e.Must(retainJanuary...)
			e.DropArchive()
			e.Must("backup", "restore", "--from", "before")
			result := e.Start("run", "--once").Wait()
			require.Equal(t, whole, result.Code == 0, result.Text())
			for _, table := range tables {
				require.Equal(t, want[table], e.Read(fmt.Sprintf(rows, table)))
				if whole {
					e.Must("audit", table)
					e.Must("restore", table, "--execute")
					require.Equal(t, want[table], e.Value(fmt.Sprintf(rows, table)))
				}
			}
		})
	}
}

func TestARestoreIsRepeatedWhateverTheServerMayDrop(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, evRows).Configure("ev")
	e.Sync()
	e.Must("backup", "--to", "vault")
	e.DropArchive()
	e.Archive += "?max_table_size_to_drop=1"
	e.Configure("ev")
	piece := fileIn(t, e, "vault/rows_1-*")
	rewrite(t, piece, func(content []byte) []byte { return append(content, 0) })
	says(t, e.Expect(1, "backup", "restore", "--from", "vault"), "is damaged")
	says(t, e.Expect(1, "run", "--once"), "is not finished")
	rewrite(t, piece, func(content []byte) []byte { return content[:len(content)-1] })
	e.Must("backup", "restore", "--from", "vault")
	e.Same(allOfEv)
}
