package scenario

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/testenv"
)

const secretRows = `INSERT INTO ev VALUES (1, '2020-01-05', 'secret1'), (2, '2020-01-06', 'held'), (3, '2020-01-07', 'fine')`

func holdNames(e *testenv.Env) (names []string) {
	for _, hold := range testenv.JSON[[]app.Hold](e, 0, "hold", "list") {
		names = append(names, hold.Name)
	}
	return names
}

// recordsInSource is the text of the source's records of holds and erasures.
func recordsInSource(t *testing.T, e *testenv.Env) (text string) {
	unpacker, err := zstd.NewReader(nil)
	require.NoError(t, err)
	defer unpacker.Close()
	for line := range strings.Lines(e.Value("SELECT encode(record, 'hex') FROM pgsilt.legal_records")) {
		packed, err := hex.DecodeString(strings.TrimSpace(line))
		require.NoError(t, err)
		record, err := unpacker.DecodeAll(packed, nil)
		require.NoError(t, err)
		text += string(record)
	}
	return text
}

func TestHoldsAndErasuresOutliveTheArchive(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, secretRows)
	proxy := testenv.NewProxy(t, e.Server.Port)
	e.Source = proxy.Through(e.Source)
	e.Configure(evKept).Must(append(retainJanuary, "--yes")...)
	e.Must("hold", "add", "ev", "--where", "id = 3", "--name", "closed")
	e.Must("backup", "--to", "vault")
	shell(t, e, "cp -a vault offsite")
	const condition = "v = 'secret1'"
	e.Must("hold", "release", "closed")
	e.Must("hold", "add", "ev", "--where", condition, "--name", "brief")
	e.Must("hold", "release", "brief")
	e.Must("hold", "add", "ev", "--where", "id = 2", "--name", "case")
	e.Must("erase", "ev", "--where", condition, "--reason", "request 17", "--execute")
	require.NotContains(t, recordsInSource(t, e), "secret")
	require.NotContains(t, recordsInSource(t, e), fmt.Sprintf("%x", sha256.Sum256([]byte(condition))))

	says(t, e.Expect(3, "backup", "verify", "--from", "offsite"), "of holds and erasures")

	recovered := func(flags ...string) {
		t.Helper()
		e.DropArchive()
		e.Must(append([]string{"backup", "restore"}, flags...)...)
		require.NotContains(t, stored(e), "secret")
		require.Equal(t, "2\n3", e.Read("SELECT id FROM ev ORDER BY id"))
		require.Equal(t, []string{"case"}, holdNames(e))
		says(t, e.Must("audit", "ev"), "request 17")
		says(t, e.Expect(3, "erase", "ev", "--where", "id = 2", "--execute", "--offline"), "under a hold")
	}
	recovered("--from", "offsite")

	mend := proxy.Cut()
	e.DropArchive()
	says(t, e.Expect(1, "backup", "restore", "--from", "offsite"), "cannot be looked up", "--offline")
	_, err := e.TryRead("SELECT * FROM ev")
	require.Error(t, err)
	recovered("--from", "vault", "--offline")

	// Whoever vouches for a copy that nobody could tell gets the rest from the source at the next run.
	e.DropArchive()
	e.Must("backup", "restore", "--from", "offsite", "--offline")
	mend()
	e.Sync()
	require.NotContains(t, stored(e), "secret")
	require.Equal(t, []string{"case"}, holdNames(e))

	e.Must("teardown")
	require.Equal(t, "f", e.Value("SELECT to_regnamespace('pgsilt') IS NOT NULL"))
	e.DropArchive()
	says(t, e.Expect(1, "backup", "restore", "--from", "offsite"), "teardown")
	recovered("--from", "vault", "--offline")
}

func TestAnOfflineErasureIsKeptBesideTheBackup(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, secretRows).ConfigureWith("backup: {to: vault}", evKept)
	e.Must(append(retainJanuary, "--yes")...)
	e.Must("backup")
	e.Must("erase", "ev", "--where", "id = 1", "--execute", "--offline")

	// What is erased in a trial copy is no order for the real archive.
	trial := e.Second().Configure("ev")
	trial.Must("backup", "restore", "--from", filepath.Join(e.Dir, "vault"))
	trial.Must("erase", "ev", "--where", "id = 2", "--execute", "--offline")

	record := fileIn(t, e, "vault/legal/*/erasure-*")
	rewrite(t, record, flipBit)
	e.DropArchive()
	says(t, e.Expect(1, "backup", "restore"), "it is damaged")
	_, err := e.TryRead("SELECT * FROM ev")
	require.Error(t, err)
	rewrite(t, record, flipBit)
	e.Must("backup", "restore")
	require.Equal(t, "2\n3", e.Read("SELECT id FROM ev ORDER BY id"))
	e.Sync()
	require.Contains(t, recordsInSource(t, e), "erasure")

	rewrite(t, record, flipBit)
	e.Expect(3, "backup", "verify")
	says(t, e.Must("backup"), "mended: erasure-")
}

// The rows are written, retired and erased after the backup, so it is the relay or the receipts that would bring them back.
func TestCatchingUpBringsNoErasedRowBack(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := shared(t, route, `CREATE TABLE person (email text PRIMARY KEY, day date, note text);
			INSERT INTO person VALUES ('secret1', '2020-01-01', ''), ('kept', '2020-01-01', ''), ('live', now(), 'secret2')`)
		const person = "{name: person, retention: {keep: 1 month, by: day}}"
		p := running(e.Configure(person))
		e.Must("backup", "--to", "vault")
		start := lsn(e)
		e.Exec("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)")
		p.Stop()
		p = running(e.Configure(person, "later"))
		e.Exec("INSERT INTO person VALUES ('secret3', '2020-01-01', ''), ('new', now(), '')",
			"UPDATE person SET note = 'secret4' WHERE email = 'live'", "UPDATE person SET note = 'anonymous' WHERE email = 'live'")
		e.Must(append(retainJanuary, "--yes")...)
		e.Expect(3, "erase", "person", "--where", "email LIKE 'secret%' OR email = 'live'", "--execute")
		e.Must("hold", "add", "later", "--where", "id = 1", "--name", "case")
		p.Stop()

		e.DropArchive()
		e.Must("backup", "restore", "--from", "vault")
		require.NotContains(t, stored(e), "secret")
		e.Sync()
		if route != "" {
			require.Empty(t, status(e).Gaps)
			says(t, e.Must("replay", "--from", start), "wrote 0")
		}
		require.NotContains(t, stored(e), "secret")
		require.Equal(t, "kept\t\nlive\tanonymous\nnew\t", e.Read("SELECT email, note FROM person ORDER BY email"))
		require.Equal(t, []string{"case"}, holdNames(e))
		e.Must("audit", "person")
		e.Must("verify")
		e.Must("changes", "person", "--snapshot", "--consumer", "shop", "--ack")
		e.Exec("INSERT INTO person VALUES ('next', now(), '')")
		require.Len(t, changes(t, e, "person", "--consumer", "shop"), 1)
	})
}

func TestARestoreErasesHistoryThatHadBeenCleared(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'secret1'), (2, 'fine')")
	running(e.Configure("{name: t, history: 1 s}"))
	e.Exec("UPDATE t SET v = 'secret2' WHERE id = 1")
	e.Must("backup", "--to", "vault")
	testenv.Eventually(t, "the first version to be cleared", func() bool {
		e.Must("prune", "--execute")
		return !strings.Contains(stored(e), "secret1")
	})
	e.Exec("DELETE FROM t WHERE id = 1")
	e.Must("erase", "t", "--where", "id = 1", "--execute")
	other := e.Second().Configure("t")
	other.Must("backup", "restore", "--from", filepath.Join(e.Dir, "vault"))
	require.NotContains(t, stored(other), "secret")
	require.Equal(t, "2\tfine", other.Read("SELECT * FROM t"))
}

func TestEraseHoldBackupAndPruneRefuseAnotherSource(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, secretRows).Configure(evKept)
	e.Must(append(retainJanuary, "--yes")...)
	e.Must("hold", "add", "ev", "--where", "id = 2", "--name", "case")
	stranger := testenv.NewDatabase(t, nil)
	stranger.Exec(ev)
	e.Source = stranger.URL
	e.Configure(evKept)
	for _, command := range [][]string{
		{"erase", "ev", "--where", "id = 1", "--execute"}, {"prune", "--execute"}, {"backup", "--to", "vault"},
		{"hold", "add", "ev", "--where", "id = 1", "--name", "next"}, {"hold", "release", "case"},
	} {
		says(t, e.Expect(1, command...), "another database")
	}
	require.Equal(t, "3", e.Read("SELECT count() FROM ev"))
	require.Equal(t, "f", stranger.Value("SELECT to_regnamespace('pgsilt') IS NOT NULL"))
}
