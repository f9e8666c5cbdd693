package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

func TestARowOfTwoEntitiesKeepsBoth(t *testing.T) {
	t.Parallel()
	for _, key := range []string{"", "REFERENCES acct ON DELETE CASCADE"} {
		e := testenv.New(t, fmt.Sprintf(`
			CREATE TABLE acct (id int PRIMARY KEY, day date);
			CREATE TABLE transfer (id int PRIMARY KEY, src int %s, dst int %[1]s);
			INSERT INTO acct VALUES (1, '2020-01-01'), (2, current_date), (3, '2020-01-01'), (4, '2020-01-01');
			INSERT INTO transfer VALUES (12, 1, 2), (11, 1, NULL), (34, 3, 4), (40, 4, NULL)`, key))
		e.Configure("{name: acct, retention: {keep: 1 year, by: day, batch_size: 1, children: [{name: transfer, join: {src: id}}, {name: transfer, join: {dst: id}}]}}")
		e.Must("retain", "--execute")
		require.Equal(t, "{1,2}\t{11,12}", e.Value("SELECT array(SELECT id FROM acct ORDER BY 1), array(SELECT id FROM transfer ORDER BY 1)"))
		require.Equal(t, "4\t4", e.Read("SELECT count(), (SELECT count() FROM transfer) FROM acct"))
	}
}

func TestADiamondGoesWholeUnlessItIsShared(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `
		CREATE TABLE o (id int PRIMARY KEY, day date);
		CREATE TABLE a (id int PRIMARY KEY, o int REFERENCES o);
		CREATE TABLE b (id int PRIMARY KEY, o int REFERENCES o);
		CREATE TABLE x (id int PRIMARY KEY, a int REFERENCES a, b int REFERENCES b);
		INSERT INTO o VALUES (1, '2020-01-01'), (2, '2020-01-01'), (3, current_date);
		INSERT INTO a SELECT id, id FROM o; INSERT INTO b SELECT id, id FROM o; INSERT INTO x VALUES (1, 1, 1), (2, 2, 3)`)
	e.Configure("{name: o, retention: {keep: 1 year, by: day, children: [{name: a, children: [x]}, {name: b, children: [x]}]}}").Must("retain", "--execute")
	require.Equal(t, "{2,3}\t{2}", e.Value("SELECT array(SELECT id FROM o ORDER BY 1), array(SELECT id FROM x)"))
}

func TestChildFirstSparesEveryParentThatFailsTheCondition(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `
		CREATE TABLE p (id int PRIMARY KEY, k int, hold bool); CREATE TABLE c (id int PRIMARY KEY, k int, day date);
		INSERT INTO p VALUES (1, 7, false), (2, 7, true), (3, 8, false); INSERT INTO c VALUES (1, 7, '2020-01-01'), (2, 8, '2020-01-01')`)
	e.Configure("{name: p, retention: {keep: 1 year, by: day, direction: child_first, where: NOT hold, children: [{name: c, join: {k: k}}]}}").Must("retain", "--execute")
	require.Equal(t, "{1,2}\t{1}", e.Value("SELECT array(SELECT id FROM p ORDER BY 1), array(SELECT id FROM c)"))
}

func TestRestoredChildrenNeverGoToAnotherParent(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, plainRows, "CREATE TABLE kid (id int PRIMARY KEY, t int REFERENCES t); INSERT INTO kid VALUES (10, 1), (20, 2)")
	e.Configure("{name: t, retention: {keep: 1 year, by: day, children: [kid]}}").Must("retain", "--execute")
	e.Exec("INSERT INTO t VALUES (1, current_date, 'another')")
	says(t, e.Expect(1, "restore", "t", "--children", "--execute"), "another row with the key (1)")
	e.Must("restore", "t", "--where", "v = 'another' OR id = 2", "--children", "--execute")
	require.Equal(t, "20", e.Value("SELECT id FROM kid"))
}

func TestIntegersThatAreNotSecondsAreRefused(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY, day int); INSERT INTO t VALUES (1, to_char(now(), 'YYYYMMDD')::int)")
	says(t, e.Configure(plainKept).Expect(2, "retain", "--execute"), "do not look like seconds since 1970")
}

func TestThePlanShowsTheLimit(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows).Configure("{name: ev, retention: {keep: 1 month, max_segments: 1}}")
	require.Regexp(t, `ev_feb .*left for another run by max_segments`, e.Must("retain").Stdout)
}
