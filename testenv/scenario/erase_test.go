package scenario

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/testenv"
)

const people = `
	CREATE TABLE person (id int PRIMARY KEY, day date, email text);
	CREATE TABLE purchase (id int, day date, person int, what text, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
	CREATE TABLE purchase_jan PARTITION OF purchase FOR VALUES FROM ('2020-01-01') TO ('2020-02-01');
	CREATE TABLE purchase_rest PARTITION OF purchase DEFAULT;
	ALTER TABLE purchase ADD FOREIGN KEY (person) REFERENCES person;
	CREATE TABLE visit (person int REFERENCES person, day date, page text); ALTER TABLE visit REPLICA IDENTITY FULL;`

// stored is every value in the storage tables, whether or not it counts.
func stored(e *testenv.Env) (all string) {
	for table := range strings.Lines(e.Admin("SELECT name FROM system.tables WHERE database = '" + e.Store() + "' AND engine LIKE '%MergeTree'")) {
		all += e.Admin("SELECT * FROM " + e.Store() + "." + table)
	}
	return all
}

func TestEraseTakesEveryVersionAndLeavesTheReceiptsSound(t *testing.T) {
	t.Parallel()
	e := shared(t, embeddedRelay, people).Configure("person", "{name: purchase, retention: {keep: 1 month}}", "{name: visit, retention: {keep: 1 month, by: day}}")
	running(e)
	start := lsn(e)
	e.Exec("INSERT INTO person VALUES (9, '2020-01-01', 'secret0'), (2, '2020-01-01', 'other'), (3, '2020-01-01', 'secret9')",
		"UPDATE person SET id = 1, email = 'secret1' WHERE id = 9",
		`INSERT INTO purchase VALUES (1, '2020-01-05', 1, 'secret2'), (2, '2020-01-05', 2, 'fine'), (3, '2020-02-05', 1, 'secret3'), (4, '2020-02-05', 2, 'fine'), (5, '2020-03-05', 1, 'secret4');
		INSERT INTO visit VALUES (1, '2020-01-05', 'secret5'), (1, '2020-01-05', 'secret5'), (2, '2020-01-05', 'fine'), (1, '2020-03-05', 'secret6')`,
		"UPDATE purchase SET what = 'secret7' WHERE id = 1")
	e.Must(append(retainJanuary, "--yes")...)
	e.Must("backup", "--to", "vault")
	e.Must("changes", "person", "--consumer", "slow", "--ack")
	erase := []string{"erase", "person", "--where", "email = 'secret1'", "--reason", "request 17"}
	says(t, e.Must(erase...), "Nothing was changed", "still in PostgreSQL", "not reached: the backup in", "the consumer slow", "the relay")
	require.Contains(t, stored(e), "secret2")

	e.Exec("DELETE FROM visit WHERE person = 1; DELETE FROM purchase WHERE person = 1; DELETE FROM person WHERE id = 1")
	e.Must("hold", "add", "purchase", "--where", "id = 3", "--name", "case")
	says(t, e.Expect(3, append(erase, "--execute")...), "1 version under a hold")
	require.Equal(t, []string{"secret3", "secret9"}, slices.Compact(slices.Sorted(slices.Values(regexp.MustCompile(`secret\d`).FindAllString(stored(e), -1)))))
	e.Must("hold", "release", "case")
	e.Must("erase", "purchase", "--where", "person = 1", "--execute")

	// A row that is still in PostgreSQL loses its past only.
	e.Exec("UPDATE person SET email = NULL WHERE id = 3")
	says(t, e.Expect(3, "erase", "person", "--where", "id = 3", "--execute"), "1 row still in PostgreSQL")
	says(t, e.Must("replay", "--from", start), "wrote 0")
	require.NotContains(t, stored(e), "secret")
	require.Equal(t, "0", e.Admin("SELECT count() FROM system.parts WHERE NOT active AND table = 'rows_1' AND database = '"+e.Store()+"'"))
	require.Equal(t, "2\tfine\n4\tfine", e.Read("SELECT id, what FROM purchase ORDER BY id"))
	require.Equal(t, "2\tfine", e.Read("SELECT person, page FROM visit"))
	e.Must("verify")
	says(t, e.Must("audit", "purchase"), "erased:", "request 17")
	e.Must("audit", "visit", "--from", "2021-01-01")
	says(t, e.Expect(1, "changes", "person", "--consumer", "slow"), "resync needed")

	e.Must("backup", "--to", "vault")
	other := e.Second().Configure("person")
	other.Must("backup", "restore", "--from", filepath.Join(e.Dir, "vault"))
	require.NotContains(t, stored(other), "secret")
	require.Contains(t, stored(other), "fine")

	// The receipts still tell of any other loss.
	e.Admin("ALTER TABLE " + e.Store() + ".rows_2 DELETE WHERE c1 = 2")
	e.Expect(3, "audit", "purchase")
}

func TestEraseLeavesAnotherRowWithTheSameKey(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, people).Configure("{name: person, retention: {keep: 1 month, by: day, children: [purchase, visit]}}")
	running(e)
	for _, name := range []string{"ann", "bob"} {
		e.Exec("INSERT INTO person VALUES (1, '2020-01-01', '" + name + "'), (2, '2020-01-01', '" + name + "_old'); INSERT INTO visit VALUES (1, '2020-01-01', 'page')")
		e.Exec("UPDATE person SET email = 'changed' WHERE id = 2")
		e.Must(append(retainJanuary, "--yes")...)
	}
	result := testenv.JSON[app.Purged](e, 3, "erase", "person", "--where", "email LIKE 'ann%'", "--execute")
	require.Equal(t, uint64(1), result.Tables[0].Unmatched)
	require.Equal(t, "1\tbob\n2\tchanged\n2\tchanged", e.Read("SELECT id, email FROM person ORDER BY ALL"))
	require.Equal(t, "0", e.Read("SELECT count() FROM person__history WHERE email LIKE 'ann%'"))
	require.Equal(t, "2", e.Read("SELECT count() FROM visit"), "whose they are cannot be told")
	e.Must("audit", "person")
	says(t, e.Expect(2, "erase", "person", "--where", "mail = 1", "--execute"), "--where")
	says(t, e.Expect(2, "erase", "person", "--execute"), "--where is missing")
}

func TestRandomHistoryIsClearedWithoutChangingThePresent(t *testing.T) {
	t.Parallel()
	tables := []string{"t", "k", "ev"}
	e := testenv.New(t, feedTables, evRows).Configure("{name: t, history: 1 s, retention: {keep: 1 month, by: day}}",
		"{name: k, history: 1 s, retention: {keep: 1 month, by: day}}", "{name: ev, history: 1 s, on_delete: keep, retention: {keep: 1 month, mode: truncate}}")
	running(e)
	start, writes := lsn(e), rapid.Custom(randomWrite)
	present := func() (all string) {
		for _, table := range tables {
			all += e.Read("SELECT * FROM "+table+" ORDER BY ALL") + "\n"
		}
		return all
	}
	for round := range 3 {
		for i := range 120 {
			_ = e.Try(writes.Example(1000*round + i)) // some meet a key that is taken
			if i == 80 {
				e.Start(append(retainJanuary, "--yes")...).Wait()
			}
		}
		cutoff, middle := e.Value("SELECT clock_timestamp()"), lsn(e)
		state := bagOf(t, e.Session, "k")
		e.Exec("UPDATE t SET v = 'last'; UPDATE k SET v = 'last'")
		e.Await("SELECT clock_timestamp() > '" + cutoff + "'::timestamptz + '1 s'")
		e.Sync()
		before := present()
		e.Must("prune", "--execute", "--now", e.Value("SELECT '"+cutoff+"'::timestamptz + '1 s'"))
		require.Equal(t, before, present())
		require.Equal(t, "0", e.Read("SELECT count() FROM t__versions WHERE _valid_to < parseDateTime64BestEffort('"+cutoff+"', 6)"))
		for _, l := range changes(t, e, "k", "--from", middle) {
			state.apply(t, l)
		}
		require.Equal(t, bagOf(t, e.Session, "k"), state)
	}
	e.Must("verify")
	for _, table := range tables {
		e.Must("audit", table)
	}
	says(t, e.Expect(1, "changes", "t", "--from", start), "resync needed")
	for _, view := range []string{"t__as_of(lsn = '" + start + "')", "t__changes(from = '" + start + "', to = 'now')"} {
		_, err := e.TryRead("SELECT * FROM " + view)
		require.Error(t, err)
	}
	says(t, e.Expect(1, "restore", "t", "--as-of", start, "--into", "past"), "history")
}

func TestArchiveKeepEndsTheLifeOfRetiredRows(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, feedTables, evRows, "INSERT INTO t TABLE ev; INSERT INTO k TABLE ev; INSERT INTO k TABLE ev")
	configure := func(keep string) {
		e.Configure("{name: t, archive_keep: "+keep+", retention: {keep: 1 month, by: day}}", "{name: k, archive_keep: "+keep+", retention: {keep: 1 month, by: day}}",
			"{name: ev, archive_keep: "+keep+", retention: {keep: 1 month}}")
	}
	ids := func() string {
		return e.Read("SELECT (SELECT arraySort(groupArray(id)) FROM t), (SELECT arraySort(groupArray(id)) FROM k), (SELECT arraySort(groupArray(id)) FROM ev)")
	}
	configure("7 years")
	running(e)
	e.Exec("INSERT INTO t VALUES (4, current_date, 'live')")
	e.Must("retain", "--execute", "--yes")
	says(t, e.Must("prune", "--execute"), "Took 0 versions")
	says(t, e.Must("prune", "--now", "2099-01-01"), "--execute takes 12 versions")
	e.Expect(2, "prune", "--now", "2099-01-01", "--execute")
	e.Must("hold", "add", "ev", "--where", "id = 1", "--name", "case")
	configure("1 second")
	e.Await("SELECT now() > max(made_at) + '2 s' FROM pgsilt.removals")
	e.Expect(3, "prune", "--execute")
	require.Equal(t, "[4]\t[]\t[1]", ids())
	e.Must("hold", "release", "case")
	e.Must("prune", "--execute")
	require.Equal(t, "[4]\t[]\t[]", ids())
	for _, table := range []string{"t", "k", "ev"} {
		e.Must("audit", table)
	}
	e.Must("verify")
}

func TestHoldsAndErasureOutlastAlterations(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, people, `INSERT INTO person SELECT i, '2020-01-01', 'mail' || i FROM generate_series(1, 3) i;
		INSERT INTO purchase SELECT i, '2020-01-05', i, 'secret' || i FROM generate_series(1, 3) i`).Configure("{name: person, history: 1 s}", "{name: purchase, retention: {keep: 1 month}}")
	running(e)
	e.Must(append(retainJanuary, "--yes")...)
	e.Exec("DELETE FROM person WHERE id = 1")
	testenv.Eventually(t, "the parent to be cleared", func() bool {
		e.Must("prune", "--execute")
		return e.Read("SELECT count() FROM person__history WHERE id = 1") == "0"
	})
	says(t, e.Expect(3, "erase", "person", "--where", "email = 'mail1'", "--execute"), "name the parent by its key")
	e.Must("backup", "--to", "vault")
	pieces, err := filepath.Glob(filepath.Join(e.Dir, "vault", "rows_2-*"))
	require.NoError(t, err)
	leftover := filepath.Join(e.Dir, "vault", ".unfinished-"+filepath.Base(pieces[0])+"-1")
	require.NoError(t, os.Link(pieces[0], leftover))
	e.Must("erase", "person", "--where", "id = 1", "--execute")
	require.Equal(t, "2\n3", e.Read("SELECT id FROM purchase ORDER BY id"))
	e.Must("backup", "--to", "vault")
	require.NoFileExists(t, leftover)
	require.NoFileExists(t, pieces[0])

	e.Must("hold", "add", "person", "--where", "email = 'mail2'", "--name", "case")
	e.Exec("DELETE FROM person; ALTER TABLE purchase DROP CONSTRAINT purchase_person_fkey")
	e.Sync()
	says(t, e.Expect(3, "erase", "purchase", "--where", "id = 2", "--execute"), "under a hold")
	says(t, e.Expect(3, "erase", "person", "--where", "id = 3", "--execute"), "foreign key was dropped")
	e.Exec("ALTER TABLE person RENAME email TO old; ALTER TABLE person ADD email text")
	e.Sync()
	says(t, e.Expect(1, "erase", "person", "--where", "id = 2", "--execute"), "its column email is now old")
	require.Equal(t, "2\n3", e.Read("SELECT id FROM purchase ORDER BY id"))
}
