package app

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/feed"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
)

var consumerName = regexp.MustCompile(`^[\pL\pN_.-]{1,100}$`)

// checkConsumer keeps users' consumers apart from pgsilt's own, whose names have a colon.
func checkConsumer(name string) error {
	if !consumerName.MatchString(name) {
		return problem.Usage(fmt.Sprintf("%q cannot be a consumer's name", name), "use at most 100 letters, digits, dots, hyphens and underscores")
	}
	return nil
}

// Consumer is how far one is in one table.
type Consumer struct {
	Name  string `json:"name"`
	Table string `json:"table"`
	// Acked is empty until it has acknowledged anything.
	Acked    string    `json:"acked"`
	LagBytes uint64    `json:"lag_bytes"`
	Seen     time.Time `json:"seen"`
	Resync   bool      `json:"resync_needed"`
}

// Consumers lists them all.
func (a *App) Consumers(ctx context.Context) ([]Consumer, error) {
	f, stored, err := a.consumers(ctx, "")
	list := []Consumer{}
	for _, c := range stored {
		t := f.State.Catalog.Table(c.Table)
		one := Consumer{Name: c.Name, Table: t.Name.String(), Seen: c.Seen}
		if c.Acked != (checkpoint.Point{}) {
			one.Acked, one.LagBytes, one.Resync = f.Text(c.Acked), c.Acked.LSN.Behind(f.Head().LSN), f.Check(t, feed.Moment{Point: c.Acked}, true) != nil
		}
		list = append(list, one)
	}
	slices.SortFunc(list, func(a, b Consumer) int {
		return cmp.Or(strings.Compare(a.Name, b.Name), strings.Compare(a.Table, b.Table))
	})
	return list, err
}

// consumers returns the positions of the one with a name, or with "" of all.
func (a *App) consumers(ctx context.Context, name string) (*feed.Feed, []clickhouse.Consumer, error) {
	state, err := a.archived(ctx)
	if err != nil {
		return nil, nil, err
	}
	f, err := feed.Open(ctx, a.archive, state)
	if err != nil {
		return nil, nil, err
	}
	stored, err := a.archive.Consumers(ctx, name)
	if err == nil && name != "" && len(stored) == 0 {
		err = problem.Usage("there is no consumer "+name, "name one that `pgsilt consumer list` shows")
	}
	return f, stored, err
}

// Ack records that a consumer has dealt with what it was last given, or with all up to a position within that.
func (a *App) Ack(ctx context.Context, name, position string) error {
	if err := checkConsumer(name); err != nil {
		return err
	}
	f, stored, err := a.consumers(ctx, name)
	if err != nil {
		return err
	}
	point, is, err := f.Parse(position)
	switch {
	case err != nil:
		return err
	case !is && position != "":
		return problem.Usage(fmt.Sprintf("%q is not an LSN", position), "give the lsn of the last transaction that it has dealt with, or none")
	case is && !slices.ContainsFunc(stored, func(c clickhouse.Consumer) bool { return point.Compare(c.Given) <= 0 }):
		return problem.Usage(name+" has not been given the changes up to "+position, "to skip changes, read with --from and --ack")
	}
	acked := map[schema.TableID]clickhouse.Consumer{}
	for _, c := range stored {
		if !is || point.Compare(c.Given) > 0 {
			c.Acked = c.Given
		} else if c.Acked != (checkpoint.Point{}) && point.Compare(c.Acked) > 0 || point == c.Given {
			c.Acked = point
		}
		acked[c.Table] = c
	}
	return a.archive.SaveConsumer(ctx, name, acked)
}

// Place sets a consumer's position in some tables.
func (a *App) Place(ctx context.Context, name string, names []string, position string) error {
	f, err := a.openFeed(ctx)
	if err = cmp.Or(checkConsumer(name), err); err != nil {
		return err
	}
	tables, err := find(f.State.Catalog, names...)
	if err != nil {
		return err
	}
	at, err := a.end(ctx, f, tables, "position", position)
	if err != nil {
		return err
	}
	placed := map[schema.TableID]clickhouse.Consumer{}
	for _, t := range tables {
		placed[t.ID] = clickhouse.Consumer{Acked: at.Point, Given: at.Point}
	}
	return a.archive.SaveConsumer(ctx, name, placed)
}

// DropConsumer forgets one.
func (a *App) DropConsumer(ctx context.Context, name string) error {
	_, stored, err := a.consumers(ctx, cmp.Or(name, `""`))
	if err != nil {
		return err
	}
	var tables []schema.TableID
	for _, c := range stored {
		tables = append(tables, c.Table)
	}
	return a.archive.DropConsumer(ctx, name, tables)
}
