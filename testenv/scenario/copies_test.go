package scenario

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/localpg"
	"github.com/pgsilt/pgsilt/testenv"
)

var adopt = []string{"run", "--once", "--adopt-source"}

func TestACopyIsNotTakenForTheSource(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		if route != "" {
			route = testenv.NewNATS(t, "").Start().Relay()
		}
		e := alone(t, route, "")
		twin := e.Twin()
		twin.Exec(ev + evRows)
		production := running(e.Configure(evKept))
		staging := e.At(testenv.Copy(t, e.Server)).Configure(evKept)
		staging.Exec("UPDATE ev SET v = 'scrubbed'")
		commands := [][]string{{"verify"}, {"verify", "--repair"}, {"status"}, {"check"}, {"run", "--once"}, {"run"}, retainJanuary, {"restore", "ev", "--execute"}}
		if route != "" {
			commands = append(commands, []string{"run", "--role", "capture"}, []string{"run", "--role", "apply"})
		}
		for _, command := range commands {
			says(t, staging.Expect(1, command...), "may be a copy", "--adopt-source")
		}
		says(t, staging.Must("changes", "ev"), "may be a copy")
		require.Equal(t, "0", staging.Value("SELECT count(*) FROM pg_replication_slots"))

		twin.Exec("INSERT INTO ev SELECT g, '2020-01-20', 'after the copy' FROM generate_series(10, 59) g")
		e.Must(retainJanuary...)
		require.False(t, exists(e, "ev_jan"))
		require.False(t, production.Exited())
		require.Empty(t, status(e).Gaps)
		twin.Check("ev")
	})
}

func TestACopyWithTheSlotIsFollowedOnlyByRun(t *testing.T) {
	t.Parallel()
	e := alone(t, "", ev+evRows).Configure(evKept)
	e.Sync()
	e.Server.Stop()
	moved := e.At(testenv.ColdCopy(t, e.Server)).Configure(evKept)
	says(t, moved.Expect(1, "verify"), "may be a copy", "start `pgsilt run` once")
	moved.Exec("UPDATE ev SET v = 'moved'")
	moved.Sync()
	moved.Must("verify")
	require.Empty(t, status(moved).Gaps)

	require.NoError(t, e.Server.Resume(t.Context()))
	says(t, e.Expect(1, "run", "--once"), "may be a copy", "--adopt-source")
	moved.Same(allOfEv)
}

func TestOneServerUnderTwoAddresses(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev+evRows).Configure(evKept)
	e.Sync()
	e.Source = testenv.NewProxy(t, e.Server.Port).Through(e.Source)
	e.Configure(evKept).Must(retainJanuary...)
	require.False(t, exists(e, "ev_jan"))
}

func TestAFailoverBehindOneAddressNeedsNoOperator(t *testing.T) {
	bothRoutes(t, func(t *testing.T, route string) {
		e := alone(t, route, everyMode)
		address := testenv.NewProxy(t, e.Server.Port)
		e.Source = address.Through(e.Source)
		running(e.Configure(everyPolicy...))
		e.Must(retainJanuary...)
		standby := testenv.Copy(t, e.Server)
		e.Server.Crash()
		address.Redirect(standby.Port)
		e.Session = testenv.Connect(t, standby.URL(e.Name))
		e.Exec("UPDATE t SET v = 'after the failover' WHERE id = 3")
		e.AwaitRead("after the failover", "SELECT v FROM t WHERE id = 3")
		requireEachRowOnce(t, e)
	})
}

func TestAFencedRunStops(t *testing.T) {
	t.Parallel()
	e := alone(t, "", ev+evRows).Configure(evKept)
	production := running(e)
	staging := e.At(testenv.Copy(t, e.Server)).Configure(evKept)
	staging.Must(adopt...)

	e.Exec("INSERT INTO ev SELECT g, '2020-01-20', 'after the adoption' FROM generate_series(10, 59) g")
	result := production.Wait()
	require.Equal(t, 1, result.Code)
	says(t, result, "another process has taken over the archive")
	says(t, e.Expect(1, retainJanuary...), "may be a copy")
	require.True(t, exists(e, "ev_jan"))
	e.Must(adopt...)
	e.Same(allOfEv)
}

func TestRetiredRowsOutlastTheAdoptionOfACopy(t *testing.T) {
	t.Parallel()
	for name, onTheCopy := range map[string]func(*testenv.Env){
		"scrubbed":                   func(e *testenv.Env) { e.Sync() },
		"scrubbed and retired again": func(e *testenv.Env) { e.Must(retainJanuary...) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := alone(t, "", "")
			twin := e.Twin()
			twin.Exec(everyMode)
			e.Configure(everyPolicy...).Sync()
			staging := e.At(testenv.Copy(t, e.Server)).Configure(everyPolicy...)
			e.Must(retainJanuary...)

			staging.Must(adopt...)
			for _, table := range []string{"ev", "tr", "t"} {
				staging.Exec("UPDATE "+table+" SET v = 'scrubbed'", "DELETE FROM "+table+" WHERE id = 2")
			}
			staging.Exec("DELETE FROM bag WHERE id = 2")
			onTheCopy(staging)
			for _, table := range everyTable {
				receipt := e.Value("SELECT chain FROM pgsilt.removals WHERE table_name = 'public." + table + "'")
				staging.Must("restore", table, "--receipt", receipt, "--into", table+"_then", "--execute")
				require.Equal(t, twin.Tuples("SELECT * FROM "+table+" WHERE id < 3"), staging.Tuples("TABLE "+table+"_then"), table)
			}

			vault := t.TempDir()
			staging.Must("backup", "--to", vault)

			says(t, e.Expect(1, "run", "--once"), "--adopt-source")
			e.Must(adopt...)
			e.Must("backup", "--to", vault)
			e.Must("backup", "--to", vault)
			e.DropArchive()
			e.Must("backup", "restore", "--from", vault)
			twin.Check(everyTable...)
			for _, table := range everyTable {
				e.Must("audit", table)
				e.Must("restore", table, "--execute")
				require.Equal(t, twin.Tuples("TABLE "+table), e.Tuples("TABLE "+table), table)
			}
			twin.CheckViews(everyTable...)
		})
	}
}

func TestAFailoverAndAFailback(t *testing.T) {
	t.Parallel()
	e := alone(t, "", everyMode).Configure(everyPolicy...)
	e.Sync()
	primary, standby := e.Server, testenv.Copy(t, e.Server)
	e.Must(retainJanuary...)
	for i, server := range []*localpg.Server{standby, primary, standby, primary} {
		e.MoveTo(server)
		e.Configure(everyPolicy...).Must(adopt...)
		requireEachRowOnce(t, e)
		require.Len(t, status(e).Gaps, i+1, fmt.Sprint("move ", i))
	}
}

func TestAnAdoptionIsNeededOnlyOnce(t *testing.T) {
	t.Parallel()
	tables := []string{"ev", "{name: scratch, archive: false, retention: {keep: 1 month}}"}
	e := alone(t, "", ev+evRows+testenv.Expired("scratch", 1, 5)).Configure(tables...)
	e.Sync()
	other := e.At(testenv.Copy(t, e.Server)).Configure(tables...)
	e.Must(retainJanuary...)
	other.Must(adopt...)
	other.Exec("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
	other.Sync()
	other.Same(allOfEv)
}

func TestRestoreKnowsTheSourceUnderAnotherAddressAfterARestart(t *testing.T) {
	t.Parallel()
	e := alone(t, "", ev+evRows).Configure(evKept)
	e.Must(retainJanuary...)
	whileStopped(t, e, ":")
	e.Must("restore", "ev", "--to", testenv.NewProxy(t, e.Server.Port).Through(e.Source), "--execute")
	e.Sync()
	e.Same(allOfEv)
}

func TestAnAdoptionFencesTheOwnerBeforeItsFirstCheckpoint(t *testing.T) {
	t.Parallel()
	e := alone(t, "", ev+evRows).Configure(evKept)
	production := running(e)
	staging := e.At(testenv.Copy(t, e.Server)).Configure(evKept)
	staging.Connect().Exec("BEGIN; CREATE TABLE keeps_a_new_slot_waiting ()")
	staging.Start(adopt...)
	staging.Await("SELECT EXISTS (SELECT FROM pg_replication_slots)")

	e.Exec("INSERT INTO ev VALUES (9, '2020-01-09', 'after the claim')")
	says(t, production.Wait(), "another process has taken over the archive")
}

func TestRowsThatWereRestoredOnACopyComeBackAsTheyWereProven(t *testing.T) {
	t.Parallel()
	for name, afterwards := range map[string]func(*testenv.Env){
		"scrubbed": func(e *testenv.Env) {
			e.Exec("UPDATE bag SET v = 'scrubbed'")
			e.Sync()
		},
		"scrubbed and retired again": func(e *testenv.Env) {
			e.Exec("DELETE FROM pgsilt.holds")
			e.Must(retainJanuary...)
			require.False(t, exists(e, "ev_jan"))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			e := alone(t, "", "")
			twin := e.Twin()
			twin.Exec(everyMode)
			e.Configure(everyPolicy...).Must(retainJanuary...)
			staging := e.At(testenv.Copy(t, e.Server)).Configure(everyPolicy...)
			staging.Must(adopt...)
			for _, table := range everyTable {
				staging.Must("restore", table, "--execute")
				staging.Exec("DELETE FROM " + table + " WHERE id = 2")
			}
			staging.Exec("UPDATE ev SET v = 'scrubbed'; UPDATE tr SET v = 'scrubbed'; UPDATE t SET v = 'scrubbed'")
			afterwards(staging)

			e.Must(adopt...)
			twin.Check(everyTable...)
			for _, table := range everyTable {
				e.Must("audit", table)
			}
		})
	}
}

func TestAPartitionThatACopyWasGivenAndRetiredComesBackAsTheSourceHadIt(t *testing.T) {
	t.Parallel()
	e := alone(t, "", "")
	twin := e.Twin()
	twin.Exec(ev + evRows)
	e.Configure(evKept).Must(retainJanuary...)
	staging := e.At(testenv.Copy(t, e.Server)).Configure(evKept)
	e.Must("restore", "ev", "--partition", "ev_jan", "--to", staging.URL, "--execute")
	staging.Must(adopt...)
	const onlyThere = "INSERT INTO ev VALUES (50, '2020-01-09', 'made on the copy')"
	staging.Exec("UPDATE ev SET v = 'scrubbed'", "DELETE FROM ev WHERE id = 2", onlyThere)
	twin.Session.Exec(onlyThere)
	staging.Must(retainJanuary...)
	require.False(t, exists(staging, "ev_jan"))

	e.Must(adopt...)
	twin.Check("ev")
	e.Must("audit", "ev")
	says(t, e.Must("restore", "ev"), "public.ev_jan has 1 row that another server retired")
}
