// Package lease lets jobs take turns on sets of tables.
//
// All requests stand in one queue, in the source database. One is granted once no
// earlier request conflicts with it, so none starves; and it is granted whole,
// so none holds some resources while it waits for others.
package lease

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// Request asks for resources.
type Request struct {
	Resources []string
	Shared    bool
	Holder    string
	// TTL is how long the lease lasts unless it is renewed.
	TTL time.Duration
	// Wait, if positive, is how long to stand in the queue.
	Wait time.Duration
	// Bound ends the lease with its session, too. That suits only work that cannot go on without this process.
	Bound bool
}

// Lease is a granted request.
type Lease struct {
	// Key is needed to renew and to release. Only its hash is stored.
	Key     string    `json:"key"`
	Expires time.Time `json:"expires"`

	client *Client
	ttl    time.Duration
}

// Client has one session, which it opens again if it is lost. It is not for concurrent use.
type Client struct {
	DB   *pg.DB
	conn *pgx.Conn
}

// Close hangs up. It releases only bound leases.
func (c *Client) Close() {
	if c.conn != nil {
		pg.Hangup(c.conn)
	}
}

const (
	channel = "pgsilt_leases"
	// A waiter shows that it is alive this often, and loses its place after three misses.
	heartbeat = 5 * time.Second
)

// ErrGone means that no lease has the key.
var ErrGone = problem.New("no lease has that key: it has expired, or was released", "acquire a new one, and assume that another job may have run since")

// grantSQL ends what has expired and grants what is next. Each request that it grants is notified by its id.
const grantSQL = `
WITH ended AS (
	DELETE FROM pgsilt.leases WHERE expires_at <= clock_timestamp()
		OR session_lock IS NOT NULL AND (session_lock >> 32, session_lock & 4294967295) NOT IN (
			SELECT classid::int8, objid::int8 FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1)
	RETURNING *)
INSERT INTO pgsilt.last_uses
SELECT DISTINCT ON (resource) resource, holder, least(expires_at, clock_timestamp()), 'expired' FROM ended, unnest(resources) resource
WHERE granted_at IS NOT NULL ORDER BY resource, expires_at DESC` + overwriteSQL + `;
WITH granted AS (
	UPDATE pgsilt.leases l SET granted_at = clock_timestamp() WHERE granted_at IS NULL AND NOT EXISTS (
		SELECT FROM pgsilt.leases earlier WHERE earlier.id < l.id AND earlier.resources && l.resources AND NOT (earlier.shared AND l.shared))
	RETURNING id)
SELECT pg_notify('` + channel + `', id::text) FROM granted`

const overwriteSQL = `
ON CONFLICT (resource) DO UPDATE SET holder = excluded.holder, ended_at = excluded.ended_at, outcome = excluded.outcome`

func (c *Client) connect(ctx context.Context) (err error) {
	if c.conn != nil && !c.conn.IsClosed() {
		return nil
	}
	if c.conn, err = c.DB.Session(ctx); err != nil {
		return err
	}
	if _, err := c.conn.Exec(ctx, "LISTEN "+channel); err != nil {
		return err
	}
	if found, err := ledger.Exists(ctx, c.conn); found || err != nil {
		return err
	}
	return pgx.BeginFunc(ctx, c.conn, func(tx pgx.Tx) error { return ledger.Create(ctx, tx) })
}

// change runs work as the only writer of the queue, so that ids are in the order of arrival, and then grants.
func (c *Client) change(ctx context.Context, work func(pgx.Tx) error) error {
	if err := c.connect(ctx); err != nil {
		return err
	}
	const begin = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'; LOCK TABLE pgsilt.leases IN EXCLUSIVE MODE"
	return pgx.BeginTxFunc(ctx, c.conn, pgx.TxOptions{BeginQuery: begin}, func(tx pgx.Tx) error {
		if err := work(tx); err != nil {
			return err
		}
		_, err := tx.Exec(ctx, grantSQL)
		return err
	})
}

func hash(key string) []byte {
	sum := sha256.Sum256([]byte(strings.TrimSpace(key)))
	return sum[:]
}

// Acquire joins the queue and returns when the request is granted.
func (c *Client) Acquire(ctx context.Context, r Request) (_ *Lease, err error) {
	l := &Lease{Key: rand.Text(), client: c, ttl: r.TTL}
	var id int64
	err = c.change(ctx, func(tx pgx.Tx) error {
		return tx.QueryRow(ctx, `
			INSERT INTO pgsilt.leases (key_hash, resources, shared, holder, ttl, expires_at, session_lock)
			SELECT $1, $2, $3, $4, $5, clock_timestamp() + $6, CASE WHEN $7 AND pg_try_advisory_lock(n) THEN n END FROM CAST($8 AS int8) n RETURNING id`,
			hash(l.Key), r.Resources, r.Shared, r.Holder, r.TTL, 3*heartbeat, r.Bound, int64(binary.BigEndian.Uint64(hash(l.Key))>>1)).Scan(&id)
	})
	if err != nil {
		return nil, err
	}
	waiting := ctx
	if r.Wait > 0 {
		var cancel context.CancelFunc
		waiting, cancel = context.WithTimeout(ctx, r.Wait)
		defer cancel()
	}
	if err = l.await(waiting, id); err == nil {
		return l, nil
	}
	last, cancel := context.WithTimeout(context.WithoutCancel(ctx), heartbeat)
	defer cancel()
	if ctx.Err() == nil && waiting.Err() != nil {
		err = &pg.BusyError{Reason: fmt.Sprintf("did not get the lease on %s within %s%s", strings.Join(r.Resources, ", "), r.Wait, c.ahead(last, id))}
	}
	_ = c.Release(last, l.Key, false) // or else it expires
	return nil, err
}

// await sleeps until it is notified, or until a lease before it may have expired.
func (l *Lease) await(ctx context.Context, id int64) error {
	c := l.client
	for {
		granted, pause, err := l.claim(ctx)
		switch {
		case granted || errors.Is(err, ErrGone) || pg.Refused(err) || ctx.Err() != nil:
			return cmp.Or(err, ctx.Err())
		case err != nil: // the queue outlives a restart of the server
			slog.Warn("waiting for PostgreSQL", "cause", err)
			if err := c.DB.Breathe(ctx); err != nil {
				return err
			}
			continue
		}
		sleep, cancel := context.WithTimeout(ctx, pause)
		for {
			if notice, err := c.conn.WaitForNotification(sleep); err != nil || notice.Payload == strconv.FormatInt(id, 10) {
				break
			}
		}
		cancel()
	}
}

// claim keeps the request's place. If it has been granted, its TTL starts: one that is granted to a dead waiter soon expires.
func (l *Lease) claim(ctx context.Context) (granted bool, pause time.Duration, err error) {
	c := l.client
	if err := c.connect(ctx); err != nil {
		return false, 0, err
	}
	var stale bool
	err = c.conn.QueryRow(ctx, `
		UPDATE pgsilt.leases l SET expires_at = clock_timestamp() + CASE WHEN granted_at IS NULL THEN $2::interval ELSE ttl END
		WHERE key_hash = $1 AND expires_at > clock_timestamp() RETURNING granted_at IS NOT NULL, expires_at,
			(SELECT least(min(expires_at) - clock_timestamp(), $2::interval / 3) FROM pgsilt.leases e WHERE e.id < l.id AND e.resources && l.resources),
			EXISTS (SELECT FROM pgsilt.leases e WHERE e.id < l.id AND session_lock IS NOT NULL)`,
		hash(l.Key), 3*heartbeat).Scan(&granted, &l.Expires, &pause, &stale)
	switch {
	case errors.Is(err, pgx.ErrNoRows):
		return false, 0, ErrGone
	case err == nil && !granted && (pause <= 0 || stale):
		err = c.change(ctx, func(pgx.Tx) error { return nil })
	}
	return granted, max(pause, time.Millisecond), err
}

// ahead names who stands before a request.
func (c *Client) ahead(ctx context.Context, id int64) (names string) {
	if c.connect(ctx) == nil {
		_ = c.conn.QueryRow(ctx, `
			SELECT ': ahead of it is ' || e.holder FROM pgsilt.leases l JOIN pgsilt.leases e ON e.id < l.id AND e.resources && l.resources
			WHERE l.id = $1 AND NOT (e.shared AND l.shared) ORDER BY e.id LIMIT 1`, id).Scan(&names) // it is only a hint
	}
	return names
}

// Renew gives a lease its TTL again, or a new one if that is positive, and returns when it now expires.
func (c *Client) Renew(ctx context.Context, key string, ttl time.Duration) (expires time.Time, err error) {
	if err := c.connect(ctx); err != nil {
		return expires, err
	}
	err = c.conn.QueryRow(ctx, `
		UPDATE pgsilt.leases SET ttl = coalesce(nullif($2, interval '0'), ttl), expires_at = clock_timestamp() + coalesce(nullif($2, interval '0'), ttl)
		WHERE key_hash = $1 AND granted_at IS NOT NULL AND expires_at > clock_timestamp() RETURNING expires_at`, hash(key), ttl).Scan(&expires)
	if errors.Is(err, pgx.ErrNoRows) {
		err = ErrGone
	}
	return expires, err
}

// Release ends a lease, and records how its job went.
func (c *Client) Release(ctx context.Context, key string, succeeded bool) error {
	outcome := map[bool]string{true: "succeeded", false: "failed"}[succeeded]
	return c.change(ctx, func(tx pgx.Tx) error {
		var found bool
		err := tx.QueryRow(ctx, `
			WITH ended AS (DELETE FROM pgsilt.leases WHERE key_hash = $1 AND expires_at > clock_timestamp() RETURNING *), noted AS (
				INSERT INTO pgsilt.last_uses SELECT DISTINCT unnest(resources), holder, now(), $2 FROM ended WHERE granted_at IS NOT NULL`+overwriteSQL+`)
			SELECT EXISTS (SELECT FROM ended)`, hash(key), outcome).Scan(&found)
		if err == nil && !found {
			return ErrGone
		}
		return err
	})
}
