package scenario

import (
	"bytes"
	"crypto/sha256"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/backup"
	"github.com/pgsilt/pgsilt/internal/export"
	"github.com/pgsilt/pgsilt/testenv"
)

type sale struct {
	ID     int32   `parquet:"id"`
	Day    int32   `parquet:"day"`
	Note   *string `parquet:"note,optional"`
	Micros *int64  `parquet:"at,optional"`
}

// readSales reads Parquet with a library that has nothing to do with ClickHouse, and gives the rows as TSV.
func readSales(t *testing.T, paths ...string) string {
	var lines []string
	for _, path := range paths {
		rows, err := parquet.ReadFile[sale](path)
		require.NoError(t, err)
		for _, row := range rows {
			note := `\N`
			if row.Note != nil {
				note = *row.Note
			}
			lines = append(lines, fmt.Sprintf("%06d\t%d\t%s\t%d", row.ID, row.Day, note, *row.Micros))
		}
	}
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

const (
	sales = `CREATE TABLE sale (id int, day date, note text, at timestamptz, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
		CREATE TABLE sale_jan PARTITION OF sale FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
		CREATE TABLE sale_rest PARTITION OF sale DEFAULT;
		INSERT INTO sale SELECT g, date '2020-01-01' + g % 60, nullif(md5(g::text), md5('7')), now() + g * interval '1.5 s' FROM generate_series(1, 20000) g`
	salesInSource  = "SELECT to_char(id, 'FM000000'), day - '1970-01-01', note, (extract(epoch FROM at) * 1e6)::int8 FROM sale WHERE %s ORDER BY id"
	salesInArchive = "SELECT leftPad(toString(id), 6, '0'), toInt32(day), note, toUnixTimestamp64Micro(at) FROM sale WHERE %s ORDER BY id"
)

func manifestIn(t *testing.T, dir string) (m export.Manifest, file string) {
	content, err := os.ReadFile(filepath.Join(dir, "manifest.json"))
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(content, &m))
	file = filepath.Join(dir, m.Files[0].Name)
	content, err = os.ReadFile(file)
	require.NoError(t, err)
	require.Equal(t, fmt.Sprintf("%x", sha256.Sum256(content)), m.Files[0].SHA256)
	return m, file
}

func TestAnExportEqualsTheView(t *testing.T) {
	t.Parallel()
	e, s3 := testenv.New(t, sales).Configure("{name: sale, retention: {keep: 1 month, export_to: 's3://vault/gone'}}"), testenv.NewS3(t)
	e.Environ = s3.Environ
	e.Sync()
	then, before := lsn(e), e.Value(fmt.Sprintf(salesInSource, "true"))
	e.Exec("UPDATE sale SET note = 'later' WHERE id % 10 = 0")
	expired := e.Value(fmt.Sprintf(salesInSource, "day < '2020-02-15'"))
	e.Environ = append(slices.Clone(s3.Environ), "AWS_SECRET_ACCESS_KEY=wrong")
	says(t, e.Expect(3, retainJanuary...), "could not be exported")
	require.Equal(t, "20000", e.Value("SELECT count(*) FROM sale"))
	e.Environ = s3.Environ
	e.Must(retainJanuary...)
	files, err := filepath.Glob(filepath.Join(s3.Dir, "gone/sale/*/*.parquet"))
	require.NoError(t, err)
	require.Equal(t, expired, readSales(t, files...))
	january, _ := manifestIn(t, filepath.Dir(files[0]))
	require.Equal(t, e.Value("SELECT digest FROM pgsilt.removals WHERE mode = 'drop'"), january.Digest)

	for i, c := range []struct {
		want string
		args []string
	}{
		{e.Read(fmt.Sprintf(salesInArchive, "true")), nil},
		{e.Read(fmt.Sprintf(salesInArchive, "day < '2020-02-01' AND id > 500")), []string{"--partition", "sale_jan", "--where", "id > 500"}},
		{before, []string{"--as-of", then}},
	} {
		for place, dir := range map[string]string{fmt.Sprint("out", i): filepath.Join(e.Dir, fmt.Sprint("out", i)), fmt.Sprint("s3://vault/", i): filepath.Join(s3.Dir, fmt.Sprint(i))} {
			e.Must(append([]string{"export", "sale", "--offline", "--to", place}, c.args...)...)
			m, file := manifestIn(t, dir)
			require.Equal(t, c.want, readSales(t, file))
			require.Equal(t, uint64(strings.Count(c.want, "\n")+1), m.Rows)
		}
	}
	says(t, e.Expect(2, "export", "sale", "--offline", "--to", "out0"), "has an export already")
	says(t, e.Expect(2, "export", "sale", "--offline", "--to", "bad", "--where", "nothing = 1"), "--where")
	says(t, e.Expect(1, "export", "sale", "--offline", "--to", "s3://absent/x"), "bucket")
}

func TestTextFormatsKeepTextAsText(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE TABLE t (id bigint PRIMARY KEY, v text, b bytea);
		INSERT INTO t VALUES (1, '=1+1', '\xff00'), (2, E'a,"b"\nc', NULL), (3, '+49 30 1234', ''), (9007199254740993, $$'=x$$, NULL)`).Configure("t")
	e.Sync()
	read := func(args ...string) []string {
		dir := t.TempDir()
		e.Must(append([]string{"export", "t", "--offline", "--to", dir}, args...)...)
		_, file := manifestIn(t, dir)
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		if !strings.HasSuffix(file, ".csv") {
			return slices.Sorted(strings.Lines(string(content)))
		}
		records, err := csv.NewReader(bytes.NewReader(content)).ReadAll()
		require.NoError(t, err)
		return slices.Concat(records...)
	}
	require.Equal(t, []string{"id", "v", "b", "1", "'=1+1", `\xff00`, "2", "a,\"b\"\nc", "", "3", "+49 30 1234", `\x`, "9007199254740993", "''=x", ""}, read("--format", "CSV"))
	require.Equal(t, "=1+1", read("--format", "csv", "--verbatim")[4])
	require.Equal(t, `{"id":9007199254740993,"v":"'=x","b":null}`+"\n", read("--format", "jsonl")[3])
}

func TestABackupRestoredIntoAnEmptyArchiveResumes(t *testing.T) {
	t.Parallel()
	e, s3 := testenv.New(t, sales), testenv.NewS3(t)
	all := installed(e)
	e.Exec("CREATE TABLE every ("+columnsOf(all)+"); ALTER TABLE every REPLICA IDENTITY FULL", "INSERT INTO every VALUES ("+rowOf(all, 0)+"), ("+rowOf(all, 1)+"), ("+rowOf(all, 2)+")")
	server := e.Archive
	e.Archive, e.Environ = "", s3.Environ
	configure := func(more string) {
		e.ConfigureWith("backup: {to: 's3://vault/b', schedule: '0 0 1 1 *'}\n"+more, "{name: sale, retention: {keep: 1 month}}", "every")
	}
	configure("")
	p := running(e)
	says(t, e.Expect(3, retainJanuary...), "waits for a backup")
	first := testenv.JSON[backup.Result](e, 0, "backup")
	e.Exec("UPDATE sale SET note = 'later' WHERE id IN (1, 31)")
	says(t, e.Expect(3, retainJanuary...), "lacks 1 row of public.sale_jan", "lacks 1 row of public.sale_rest")
	require.Equal(t, "20000", e.Value("SELECT count(*) FROM sale"))
	require.Less(t, testenv.JSON[backup.Result](e, 0, "backup").Rows, uint64(10), "of %d", first.Rows)
	e.Must(retainJanuary...)
	e.Must("erase", "sale", "--where", "id = 2", "--execute")
	e.Must("changes", "sale", "--consumer", "shop", "--ack")
	p.Stop()
	e.Must("backup")
	e.Must("backup", "--to", "copy", "--offline")
	everything := func() string {
		return e.Must("query", "SELECT * FROM sale__history ORDER BY ALL").Stdout + e.Must("query", "SELECT * FROM sale ORDER BY ALL").Stdout
	}
	before := everything()
	says(t, e.Expect(1, "backup", "restore"), "is not empty")

	configure("data_dir: empty")
	e.Must("backup", "restore")
	running := e.Start("run")
	running.AwaitLog("streaming")
	require.Equal(t, before, everything())
	e.Exec("DELETE FROM sale WHERE id = 50")
	require.Len(t, changes(t, e, "sale", "--consumer", "shop"), 1)
	require.Empty(t, status(e).Gaps)
	e.Must("verify")
	e.Must("audit", "sale")
	e.Must("backup")
	running.Stop()

	// The older copy goes to a server, after an attempt that fails.
	e.Archive = server
	configure("")
	pieces, err := filepath.Glob(filepath.Join(e.Dir, "copy/rows_2*"))
	require.NoError(t, err)
	sound, err := os.ReadFile(pieces[0])
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(pieces[0], sound[:len(sound)-9], 0o600))
	says(t, e.Expect(1, "backup", "restore", "--from", "copy"), "is damaged")
	require.NoError(t, os.WriteFile(pieces[0], sound, 0o600))
	e.Must("backup", "restore", "--from", "copy")
	require.Equal(t, before, everything())
	e.Sync()
	e.Must("verify")
	e.Must("audit", "sale")
	exact(t, e, "every")
	says(t, e.Expect(1, "backup"), "older copy")
	e.Admin("ALTER TABLE " + e.Store() + ".rows_1 DELETE WHERE c1 = 3")
	says(t, e.Expect(1, "backup", "--to", "copy"), "has lost 1 row")
}

func TestRunBacksUpAndPrunesOnSchedule(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, evRows).Configure(evKept)
	says(t, e.Must("retain"), "the archive will be the only copy")
	running(e.ConfigureWith("backup: {to: vault, schedule: '@every 2s'}\nprune_schedule: '@every 2s'", "{name: ev, history: 1s, retention: {keep: 1 month}}"))
	e.Exec("UPDATE ev SET v = 'new'")
	e.AwaitRead("new\nnew\nnew", "SELECT v FROM ev__history")
	testenv.Eventually(t, "a backup to let retention go on", func() bool { return e.Start(retainJanuary...).Wait().Code == 0 })
	require.False(t, exists(e, "ev_jan"))
}
