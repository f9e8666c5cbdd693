package pg

import (
	"context"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/problem"
)

// Clock is a moment, and the time zone in which to judge and show it.
type Clock struct {
	Now  time.Time
	Zone *time.Location
	// Future means that Now is later than the source's clock.
	Future bool
}

// Clock has PostgreSQL read now, a time in the zone; "" is its own clock.
func (db *DB) Clock(ctx context.Context, zone, now string) (c Clock, err error) {
	if c.Zone, err = time.LoadLocation(zone); err != nil {
		return c, err
	}
	// Any other order of day and month would be a guess.
	if now != "" && !isoDate.MatchString(now) {
		return c, BadTime(now)
	}
	err = pgx.BeginFunc(ctx, db, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `SELECT set_config('timezone', $1, true)`, zone); err != nil {
			return problem.Usage("PostgreSQL does not know the timezone "+zone, "choose one from pg_timezone_names")
		}
		return tx.QueryRow(ctx, `SELECT t, t > now() FROM coalesce(nullif($1, '')::timestamptz, now()) t`, now).Scan(&c.Now, &c.Future)
	})
	if Refused(err) {
		return c, BadTime(now)
	}
	return c, err
}

var isoDate = regexp.MustCompile(`^\d{4}-\d\d-\d\d([ T]|$)`)

// BadTime is the problem of text that is not a time.
func BadTime(text string) error {
	return problem.Usage(fmt.Sprintf("%q is not a time", text), "write it as 2026-07-15, 2026-07-15 08:30 or 2026-07-15T08:30:00+02")
}

// Format writes a time in the clock's zone, as a date if it is midnight.
func (c Clock) Format(t time.Time) string {
	return strings.TrimSuffix(t.In(c.Zone).Format(time.DateTime), " 00:00:00")
}
