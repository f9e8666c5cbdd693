package clickhouse

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Scratch is an archive of its own inside another's databases, and so under the same grants. All its names have a suffix.
type Scratch struct {
	*Archive
	// reader has none of pgsilt's settings.
	reader transport
}

// scratchSuffix has the time at which the archive was made.
var scratchSuffix = regexp.MustCompile(`__rehearsal_(\d+)_[a-z0-9]+$`)

// abandonedAfter is the age from which a scratch archive is taken for that of a process that was killed.
const abandonedAfter = time.Hour

// own returns a name on the server without the archive's suffix. It reports false if the name has another's.
func (a *Archive) own(name string) (string, bool) {
	suffix := scratchSuffix.FindString(name)
	return strings.TrimSuffix(name, suffix), suffix == a.suffix
}

// Scratch returns an empty one, which is read at readerURL. Close it.
func (a *Archive) Scratch(ctx context.Context, readerURL string) (*Scratch, error) {
	options, err := parse(readerURL)
	if err != nil {
		return nil, err
	}
	options.Auth.Database = "" // it may not exist yet
	if len(options.Addr) > 1 {
		options.Addr = []string{a.address}
	}
	reader, err := dial(ctx, options, map[string]string{})
	if err != nil {
		return nil, explain(options, err)
	}
	scratch := *a
	scratch.suffix = fmt.Sprintf("__rehearsal_%d_%s", time.Now().Unix(), strings.ToLower(rand.Text()[:6]))
	return &Scratch{&scratch, reader}, nil
}

// Close ends the reader's connections. Those of the archive that it was made from stay.
func (s *Scratch) Close() { s.reader.close() }

// Conditions describes all that decides how a rehearsal goes, but for the grants: the server, its version, the user and the user's settings.
func (s *Scratch) Conditions(ctx context.Context) (version, all string, err error) {
	found, err := records(ctx, s.reader, 2, "SELECT version(), hex(sipHash64(arraySort(groupArray((name, value))))) FROM system.settings WHERE changed")
	if err != nil {
		return "", "", err
	}
	if len(found) == 0 {
		return "", "", problem.New("the rehearsal failed: a query that has a row gives a plain client none", "take `limit`, `offset` and filters out of the user's profile")
	}
	return found[0][0], strings.Join([]string{s.address, s.user(), found[0][0], found[0][1]}, " "), nil
}

// View is the name in SQL of one of its views.
func (s *Scratch) View(name string) string { return s.qualified(s.database, name) }

// Read returns the values of a query with one column of text, as any client would get them.
func (s *Scratch) Read(ctx context.Context, sql string) ([]string, error) {
	return texts(ctx, s.reader, sql)
}

// Lose deletes the rows that a transaction wrote, as a fault might.
func (s *Scratch) Lose(ctx context.Context, layout schema.LayoutID, epoch checkpoint.Epoch, lsn checkpoint.LSN) error {
	return s.remove(ctx, rowsTable(layout), fmt.Sprintf("_epoch = %d AND _lsn = %d", epoch, lsn))
}

// Drop removes all of it, and of any other that was abandoned.
func (s *Scratch) Drop(ctx context.Context) error {
	objects, err := records(ctx, s.t, 3, fmt.Sprintf("SELECT database, name, engine FROM system.tables WHERE database IN (%s, %s) AND match(name, %s)",
		literal(s.database), literal(s.store), literal(scratchSuffix.String())))
	if err != nil {
		return err
	}
	for _, object := range objects {
		database, name, kind := object[0], object[1], "TABLE"
		made, _ := strconv.ParseInt(scratchSuffix.FindStringSubmatch(name)[1], 10, 64) // if it is out of range, it is not ours
		if !strings.HasSuffix(name, s.suffix) && time.Since(time.Unix(made, 0)) < abandonedAfter {
			continue
		}
		if object[2] == "View" {
			kind = "VIEW"
		} else if database != s.store {
			continue
		}
		if err := s.exec(ctx, fmt.Sprintf("DROP %s IF EXISTS %s.%s%s SYNC", kind, identifier(database), identifier(name), s.onCluster)); err != nil {
			return err
		}
	}
	return nil
}

// Rehearsed reports whether a rehearsal has passed under some conditions.
func (a *Archive) Rehearsed(ctx context.Context, conditions string) (bool, error) {
	passed, err := decoded[time.Time](ctx, a, a.recorded("rehearsal", " AND name = "+literal(conditions)))
	return len(passed) > 0, err
}

// NoteRehearsal records that one has.
func (a *Archive) NoteRehearsal(ctx context.Context, conditions string) error {
	return a.record(ctx, "rehearsal", []schema.TableID{0}, conditions, func(schema.TableID) ([]byte, error) { return json.Marshal(time.Now().UTC()) })
}
