package chaos

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

const (
	operator = "an operator"
	// vault is the backup's folder, within the pipeline's.
	vault = "vault"
)

// mistakes lists the faults that come from people and from other machines.
func (r *rig) mistakes() []fault {
	return []fault{
		{target: operator, name: "points a command at a copy", exclusive: true, inject: r.useCopy},
		{target: operator, name: "starts a second process", inject: r.startSecond},
		{target: operator, name: "damages the backup", inject: r.damageBackup},
	}
}

// useCopy runs a command against a scrubbed copy of the source, with the production archive. It must fail.
func (r *rig) useCopy(choice int) (mend func()) {
	if r.staging == nil || choice == 0 {
		if r.staging != nil {
			r.staging.Server.Close()
		}
		r.awaitCurrent() // until the first run there is nothing to tell a copy by
		r.staging = r.At(testenv.Copy(r.t, r.Server)).Configure(r.tables()...)
		r.staging.Exec("UPDATE entries SET note = 'scrubbed'; DELETE FROM visits")
	}
	command := [][]string{{"verify"}, {"run", "--once"}, {"retain", "--execute"}}[choice%3]
	p := r.staging.Start(command...)
	return func() { require.Equal(r.t, 1, p.Wait().Code, "%s took a copy for the source", command) }
}

// startSecond has one more process use the archive, until it is killed.
func (r *rig) startSecond(choice int) (mend func()) {
	commands := [][]string{{"run"}, {"run", "--once"}, {"verify", "--repair"}, {"changes", "visits", "--net"}, {"export", "visits", "--to", r.t.TempDir()}, {"status"}}
	p := r.Start(commands[choice]...)
	return func() { p.Kill() }
}

// damageBackup spoils or deletes one of the backup's files, and starts another backup.
func (r *rig) damageBackup(choice int) (mend func()) {
	files, err := filepath.Glob(filepath.Join(r.Dir, vault, "*.zst"))
	require.NoError(r.t, err)
	if len(files) > 0 {
		file := files[choice*len(files)/6]
		if choice%2 == 0 {
			require.NoError(r.t, os.Remove(file))
		} else {
			require.NoError(r.t, os.WriteFile(file, []byte("damaged"), 0o600))
		}
	}
	p := r.Start("backup", "--to", vault, "--wait", "5s")
	return func() { p.Kill() }
}

// checkBackup requires that the last backup has mended all damage, and gives back what the record has.
func (w *work) checkBackup() {
	w.Must("backup", "verify", "--from", vault)
	restored := w.Elsewhere().Configure(w.tables()...)
	restored.Must("backup", "restore", "--from", filepath.Join(w.Dir, vault), "--offline")
	defer restored.DropArchive()
	for _, table := range recorded {
		require.Equal(w.t, strings.Join(w.record.lines(table), "\n"), restored.Read("SELECT "+inClickHouse+" AS r FROM "+table+" ORDER BY r"), "the backup of %s", table)
	}
}

// writeOthers keeps the layout's other tables busy. Nothing is retired from them, so the source is their record.
func (w *work) writeOthers(ctx context.Context, random *rand.Rand) {
	var conn *pgx.Conn
	for len(w.others) > 0 && pause(ctx, 40*time.Millisecond) {
		if conn == nil || conn.IsClosed() {
			conn, _ = pgx.Connect(ctx, w.URL) // the source may be down
			continue
		}
		_, _ = conn.Exec(context.Background(), w.others[random.IntN(len(w.others))](random)) // and so may this fail
	}
	if conn != nil {
		_ = conn.Close(context.Background()) // it may be broken
	}
}

func (w *work) checkOthers() {
	for _, table := range w.layout.application.Tables() {
		w.Same("SELECT id, owner, amount, note FROM " + table + " ORDER BY id")
	}
}
