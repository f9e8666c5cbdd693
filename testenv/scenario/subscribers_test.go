package scenario

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

// envelope is a published event.
type envelope struct {
	Op, Status    string
	Before, After json.RawMessage
	Source        struct{ Schema, Table string }
	Count         int `json:"event_count"`
	Reference     *struct{ Bucket, Object string }
}

// fold applies a stream's events to bags, by table. It requires that no id comes twice, and that each change lies within its transaction's boundaries.
func fold(t *testing.T, n *testenv.NATS, events []testenv.Event) map[string]bag {
	bags, ids, open := map[string]bag{}, map[string]bool{}, -1
	for i, event := range events {
		require.Equal(t, uint64(i+1), event.Seq)
		require.False(t, ids[event.ID], "%s came twice", event.ID)
		ids[event.ID] = true
		var e envelope
		require.NoError(t, json.Unmarshal(event.Data, &e))
		if e.Reference != nil {
			objects, err := n.API().ObjectStore(t.Context(), e.Reference.Bucket)
			require.NoError(t, err)
			data, err := objects.GetBytes(t.Context(), e.Reference.Object)
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(data, &e))
		}
		switch table := e.Source.Table; {
		case event.Subject == "pgsilt._snapshot":
		case e.Status == "BEGIN":
			require.Equal(t, -1, open)
			open = 0
		case e.Status == "END":
			require.Equal(t, e.Count, open)
			open = -1
		case e.Op == "t":
			bags[table] = bag{}
		default:
			if require.Equal(t, e.Op == "r", open < 0); e.Op != "r" {
				open++
			}
			if bags[table] == nil {
				bags[table] = bag{}
			}
			if e.After != nil {
				bags[table].apply(t, line{Op: e.Op, Before: e.Before, After: e.After})
			}
		}
	}
	return bags
}

func awaitEvent(t *testing.T, s *testenv.Subscriber, text string) (events []testenv.Event) {
	testenv.Eventually(t, "an event with "+text, func() bool {
		events = s.Events()
		return slices.ContainsFunc(events, func(e testenv.Event) bool { return bytes.Contains(e.Data, []byte(text)) }) && bytes.Contains(events[len(events)-1].Data, []byte(`"END"`))
	})
	return events
}

func TestSubscriberAndReplicaEndEqualThroughKillsOfEveryParty(t *testing.T) {
	t.Parallel()
	const schema = `CREATE TABLE account (id int PRIMARY KEY, balance int); CREATE TABLE hit (account int, amount int); ALTER TABLE hit REPLICA IDENTITY FULL;
		INSERT INTO account SELECT g, 0 FROM generate_series(1, 3000) g`
	e, n, target := alone(t, "", schema), testenv.NewNATS(t, "").Start(), testenv.NewDatabase(t, testenv.Postgres(t, "fsync=off"))
	e.Archive = ""
	e.ConfigureWith("publish: "+n.URL(), "account", "hit")
	run, subscriber := running(e), n.Subscriber(e.Name+"_events").Start()
	replicate := func() *testenv.Process {
		return e.Start("replicate", "--to", target.URL, "--on-conflict", "stop", "--offline")
	}
	replica, random := replicate(), rand.New(rand.NewPCG(1, 2))
	faults := []func(){
		func() { run.Kill(); run = e.Start("run") },
		func() { replica.Kill(); replica = replicate() },
		func() { subscriber.Kill(); subscriber.Start() },
		func() { n.Kill(); n.Start() },
		func() {
			target.Server.Crash()
			require.NoError(t, target.Server.Resume(t.Context()))
			target.Session = target.Connect()
		},
		func() {
			e.Server.Crash()
			require.NoError(t, e.Server.Resume(t.Context()))
			e.Session = e.Connect()
		},
		func() {
			for _, pid := range slices.Concat(testenv.Children(run.PID(), "__clickhouse"), testenv.Children(replica.PID(), "__clickhouse")) {
				require.NoError(t, syscall.Kill(pid, syscall.SIGKILL))
			}
		},
	}
	for round := range 2 * len(faults) {
		seen := len(subscriber.Events())
		for range 10 {
			a, b := random.IntN(3000)+1, random.IntN(2900)+1
			e.Exec(fmt.Sprintf(`UPDATE account SET balance = balance - 50 WHERE id = %d; UPDATE account SET balance = balance + 1 WHERE id BETWEEN %d AND %[2]d + 49;
				INSERT INTO hit VALUES (%[1]d %% 3, 1), (%[1]d %% 3, 1); DELETE FROM hit WHERE ctid = (SELECT min(ctid) FROM hit)`, a, b))
		}
		// The fault comes while the changes are on their way.
		testenv.Eventually(t, "events to flow", func() bool {
			if run.Exited() { // it was started while PostgreSQL was down
				run = e.Start("run")
			}
			return len(subscriber.Events()) > seen
		})
		if target.Value("SELECT to_regclass('account') IS NOT NULL") == "t" {
			require.Equal(t, "0", target.Value("SELECT sum(balance) FROM account"), "the replica shows whole transactions")
		}
		faults[(len(faults)-1+round)%len(faults)]()
	}
	e.Exec("INSERT INTO hit VALUES (-7, 424242)")
	bags := fold(t, n, awaitEvent(t, subscriber, `"amount":424242`))
	target.Await("SELECT to_regclass('hit') IS NOT NULL")
	target.Await("SELECT EXISTS (SELECT FROM hit WHERE amount = 424242)")
	for _, table := range []string{"account", "hit"} {
		require.Equal(t, bagOf(t, e.Session, table), bags[table])
		require.Equal(t, e.Tuples("TABLE "+table), target.Tuples("TABLE "+table))
	}
	require.Equal(t, "0", target.Value("SELECT count(*) FROM pgsilt_replica.conflicts"))
}

func TestWhatIsPublished(t *testing.T) {
	t.Parallel()
	e, n := testenv.New(t, ev, evRows, `CREATE TABLE "a.b >" (id bigint PRIMARY KEY, n numeric, v text)`), testenv.NewNATS(t, "")
	e.ConfigureWith("publish: {url: '"+n.URL()+"', stream: shop}", evKept, `'"a.b >"'`)
	says(t, e.Expect(3, "run", "--once"), "not published", "The archive of 2 tables")
	n.Start()
	e.Sync()
	e.Exec(`INSERT INTO "a.b >" VALUES (9007199254740993, 0.10000000000000000000000001, 'x'), (2, NULL, repeat('q', 2000000))`, "SELECT pg_logical_emit_message(true, 'app', 'hi')")
	e.Must(retainJanuary...)
	e.Sync()
	subscriber := n.Subscriber("shop").Start()
	events := awaitEvent(t, subscriber, `"op":"retire"`)
	var subjects []string
	for _, event := range events {
		subjects = append(subjects, strings.TrimPrefix(event.Subject, "pgsilt."))
	}
	require.Equal(t, "public.ev public.ev public.ev _snapshot _snapshot _transaction public.a%2Eb%20%3E public.a%2Eb%20%3E _transaction "+
		"_transaction _message _transaction _transaction _removal public.ev public.ev _transaction", strings.Join(subjects, " "))
	require.Contains(t, string(events[6].Data), `"after":{"id":9007199254740993,"n":0.10000000000000000000000001,"v":"x"}`)
	require.Contains(t, string(events[7].Data), `"reference"`)
	require.Contains(t, string(events[13].Data), `"name":"public.ev_jan"`)
	bags := fold(t, n, events)
	require.Equal(t, bagOf(t, e.Session, "ev"), bags["ev"])
	require.Equal(t, bagOf(t, e.Session, `"a.b >"`), bags["a.b >"])

	// A stream that has aged out goes on where it was, and one that is gone starts over.
	stream, err := n.API().Stream(t.Context(), "shop")
	require.NoError(t, err)
	require.NoError(t, stream.Purge(t.Context()))
	e.Exec("UPDATE ev SET v = 'later'")
	e.Sync()
	require.Len(t, awaitEvent(t, subscriber, "later"), len(events)+3)
	require.NoError(t, n.API().DeleteStream(t.Context(), "shop"))
	e.Sync()
	stream, err = n.API().Stream(t.Context(), "shop")
	require.NoError(t, err)
	require.Equal(t, uint64(2+1+2+2), stream.CachedInfo().State.Msgs, "a truncate, the rows and an end for each table")
	_, err = n.API().Publish(t.Context(), "pgsilt.other", nil, jetstream.WithMsgID("foreign"))
	require.NoError(t, err)
	says(t, e.Expect(3, "run", "--once"), "not from this archive")
}

func TestAReplicaKeepsRetiredRowsAndFollowsDDL(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, feedTables, evRows, "INSERT INTO t TABLE ev; INSERT INTO k TABLE ev; INSERT INTO k TABLE ev; CREATE TYPE mood AS ENUM ('ok')").Configure(feedConfig...)
	target, late := testenv.NewDatabase(t, nil), testenv.NewDatabase(t, nil)
	e.Sync()
	inStep := func(target *testenv.Database, more ...string) {
		t.Helper()
		e.Must(append([]string{"replicate", "--once", "--on-conflict", "stop", "--to", target.URL}, more...)...)
		for _, table := range []string{"t", "k", "ev"} {
			require.Equal(t, e.Read("SELECT * FROM "+table+" ORDER BY 1, 2, 3"), target.Value("SELECT * FROM "+table+" ORDER BY 1, 2, 3"), table)
		}
	}
	inStep(target)
	e.Must(append(retainJanuary, "--yes")...)
	inStep(target)
	inStep(late)
	require.Equal(t, "3 6 1", target.Value("SELECT format('%s %s %s', (SELECT count(*) FROM t), (SELECT count(*) FROM k), "+e.Value("SELECT count(*) FROM ev")+")"))
	e.Must("restore", "k", "--execute")
	e.Exec("ALTER TABLE t ADD m mood DEFAULT 'ok'; ALTER TABLE t RENAME v TO w; TRUNCATE ev_feb")
	inStep(target)
	e.Exec("ALTER TYPE mood ADD VALUE 'sad'", "UPDATE t SET m = 'sad'", "DELETE FROM k WHERE id = 1")
	inStep(target)
	e.Exec("ALTER TABLE t ALTER id TYPE bigint")
	says(t, e.Expect(1, "replicate", "--once", "--to", target.URL), "resync needed", "--resync")
	inStep(target, "--resync")
	require.Equal(t, "bigint", target.Value("SELECT DISTINCT pg_typeof(id) FROM t"))
	says(t, e.Expect(2, "replicate", "--once", "--to", e.URL), "the source itself")
}

func TestAReplicaHasEveryTypeExactly(t *testing.T) {
	t.Parallel()
	e, target := testenv.New(t), testenv.NewDatabase(t, nil)
	all := slices.DeleteFunc(installed(e), func(s sample) bool { return strings.HasPrefix(s.name, "reg") }) // which name objects by their numbers
	e.Exec("CREATE TABLE t (id int PRIMARY KEY, "+columnsOf(all)+"); CREATE TABLE k (LIKE t); ALTER TABLE k REPLICA IDENTITY FULL", "INSERT INTO t VALUES (0, "+rowOf(all, 0)+")")
	e.Configure("t", "k").Sync()
	for _, sql := range []string{"", "INSERT INTO k TABLE t", "UPDATE t SET c0 = NULL; UPDATE k SET c0 = NULL", "DELETE FROM t WHERE id % 2 = 0; DELETE FROM k WHERE id % 2 = 0"} {
		for n := 1; n < 12 && strings.HasPrefix(sql, "INSERT"); n++ {
			e.Exec(fmt.Sprintf("INSERT INTO t VALUES (%d, %s)", n, rowOf(all, n)))
		}
		e.Exec(sql)
		e.Must("replicate", "--once", "--on-conflict", "stop", "--to", target.URL)
		for _, table := range []string{"t", "k"} {
			require.Equal(t, e.Value("SELECT * FROM "+table+" ORDER BY id"), target.Value("SELECT * FROM "+table+" ORDER BY id"))
		}
	}
}

func TestConflictsAtTheReplica(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t SELECT g, 'old' FROM generate_series(1, 4) g").Configure("t")
	running(e)
	targets := map[string]*testenv.Database{"source_wins": nil, "target_wins": nil, "stop": nil}
	for rule := range targets {
		targets[rule] = testenv.NewDatabase(t, nil)
		e.Must("replicate", "--once", "--to", targets[rule].URL)
		targets[rule].Exec("UPDATE t SET v = 'theirs' WHERE id IN (1, 2); DELETE FROM t WHERE id = 3; INSERT INTO t VALUES (5, 'theirs')")
	}
	e.Exec("UPDATE t SET v = 'new' WHERE id IN (1, 3, 4); DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (5, 'new')")
	for rule, want := range map[string]string{"source_wins": "1new 3new 4new 5new", "target_wins": "1theirs 2theirs 4new 5theirs", "stop": "1theirs 2theirs 4old 5theirs"} {
		target, code := targets[rule], map[string]int{"stop": 3}[rule]
		for range 2 {
			e.Configure("{name: t, on_conflict: "+rule+"}").Expect(code, "replicate", "--once", "--to", target.URL)
		}
		require.Equal(t, want, target.Value("SELECT string_agg(id || v, ' ' ORDER BY id) FROM t"), rule)
		require.Equal(t, fmt.Sprintf("update theirs %s\ndelete theirs %[1]s\nupdate  %[1]s\ninsert theirs %[1]s", rule),
			target.Value("SELECT format('%s %s %s', change, target_row ->> 'v', resolution) FROM pgsilt_replica.conflicts ORDER BY source_row ->> 'id'"))
	}
	filled := testenv.NewDatabase(t, nil)
	filled.Exec("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (9, 'precious')")
	says(t, e.Expect(1, "replicate", "--once", "--to", filled.URL), "that replicate did not put there")
	require.Equal(t, "9\tprecious", filled.Value("TABLE t"))
}

func TestAReplicaFollowsNewLabelsAndRowsRestoredIntoNewColumns(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev, evRows, `CREATE TYPE mood AS ENUM ('a'); CREATE TABLE k (day date, m mood); ALTER TABLE k REPLICA IDENTITY FULL;
		INSERT INTO k VALUES ('2020-01-05', 'a'), ('2020-01-05', 'a')`).Configure(evKept, "{name: k, retention: {keep: 1 month, by: day}}")
	target := testenv.NewDatabase(t, nil)
	replicate := []string{"replicate", "--to", target.URL, "--once", "--on-conflict", "stop"}
	running(e)
	e.Must(append(retainJanuary, "--yes")...)
	e.Must(replicate...)
	e.Exec("ALTER TABLE k ADD n int DEFAULT 7; ALTER TABLE ev ADD n int DEFAULT 7")
	e.Must(replicate...)
	e.Must("restore", "k", "--where", "true", "--execute")
	e.Must("restore", "ev", "--partition", "ev_jan", "--execute")
	e.Exec("ALTER TYPE mood ADD VALUE 'b'", "INSERT INTO k VALUES ('2021-01-01', 'b')")
	e.Must(replicate...)
	for _, sql := range []string{"SELECT * FROM k ORDER BY 1", "SELECT * FROM ev ORDER BY 1"} {
		require.Equal(t, e.Value(sql), target.Value(sql))
	}
}
