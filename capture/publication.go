package capture

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Publications returns a text that changes when either publication is made
// anew or given other options, or the receipts leave it. It is "" if neither exists.
func (s Source) Publications(ctx context.Context) (state string, err error) {
	err = s.DB.QueryRow(ctx, `
		SELECT coalesce(string_agg(concat(p.oid, pubinsert, pubupdate, pubdelete, pubtruncate, pubviaroot,
			(SELECT r.oid FROM pg_publication_rel r JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
			 WHERE prpubid = p.oid AND (nspname, relname) = ($2, $3))), ' ' ORDER BY pubname), '')
		FROM pg_publication p WHERE pubname = ANY ($1)`,
		catalog.Publications(s.Log), ledger.Removals.Schema, ledger.Removals.Table).Scan(&state)
	return state, err
}

// DropPublications removes both publications.
func (s Source) DropPublications(ctx context.Context) error {
	names := catalog.Publications(s.Log)
	_, err := s.DB.Exec(ctx, "DROP PUBLICATION IF EXISTS "+schema.Quote(names[0])+", "+schema.Quote(names[1]))
	return err
}

// Published reports whether both publications are there with the options that pgsilt gives them.
func (s Source) Published(ctx context.Context) (sound bool, err error) {
	err = s.DB.QueryRow(ctx, `
		SELECT count(*) = 2 FROM pg_publication p
		WHERE pubname = ANY ($1) AND pubinsert AND pubtruncate AND NOT pubviaroot AND NOT puballtables AND CASE pubname WHEN ($1)[1]
			THEN pubupdate AND pubdelete AND to_jsonb(p) ->> 'pubgencols' IS DISTINCT FROM 'n'
				AND EXISTS (SELECT FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid = to_regclass($2))
			ELSE NOT pubupdate AND NOT pubdelete END`, catalog.Publications(s.Log), ledger.Removals.SQL()).Scan(&sound)
	return sound, err
}

// mendPublications makes both publications anew, with only the receipts in them, unless they are sound.
// Changes are published under their leaf's name, so that each names its segment.
func (s Source) mendPublications(ctx context.Context) error {
	if sound, err := s.Published(ctx); sound || err != nil {
		return err
	}
	if err := s.DropPublications(ctx); err != nil {
		return err
	}
	names, generated := catalog.Publications(s.Log), ""
	if s.DB.Version >= 18 { // else REPLICA IDENTITY FULL with a generated column breaks UPDATE
		generated = ", publish_generated_columns = stored"
	}
	_, err := s.DB.Exec(ctx, fmt.Sprintf(`
		CREATE PUBLICATION %s FOR TABLE %s WITH (publish_via_partition_root = false%s);
		CREATE PUBLICATION %s WITH (publish = 'insert, truncate')`,
		schema.Quote(names[0]), ledger.Removals.SQL(), generated, schema.Quote(names[1])))
	return err
}

type member struct {
	OID         schema.OID
	Publication string
	Name        string
	Filtered    bool
}

// Publish makes the publications hold exactly what tables call for, and reports
// whether it changed anything. A relation that is too busy to be added is
// given a Problem and left for the next call. Streaming says that the slot exists.
func (s Source) Publish(ctx context.Context, tables []*catalog.Table, streaming bool) (changed bool, err error) {
	names := catalog.Publications(s.Log)
	wanted := map[schema.OID]string{}
	for _, t := range tables {
		for _, leaf := range publishable(t) {
			if wanted[leaf.OID] = names[0]; t.Config.AppendOnly {
				wanted[leaf.OID] = names[1]
			}
		}
	}
	rows, _ := s.DB.Query(ctx, `
		SELECT prrelid, pubname, prrelid::regclass::text, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL
		FROM pg_publication_rel r JOIN pg_publication p ON p.oid = prpubid WHERE pubname = ANY ($1) AND prrelid <> $2::text::regclass`,
		names, ledger.Removals.SQL())
	members, err := pgx.CollectRows(rows, pgx.RowToStructByPos[member])
	if err != nil {
		return false, err
	}
	// Removals come first: a table that has lost its key fails the application's updates until then.
	for _, m := range members {
		if wanted[m.OID] == m.Publication && !m.Filtered {
			delete(wanted, m.OID)
			continue
		}
		done, err := s.unpublish(ctx, m.Publication, m.Name)
		if err != nil {
			return changed, err
		}
		changed = changed || done
	}
	for _, t := range tables {
		for _, leaf := range publishable(t) {
			if wanted[leaf.OID] == "" {
				continue
			}
			added, err := s.add(ctx, t, leaf, wanted[leaf.OID], streaming)
			if changed = changed || added; err != nil {
				return changed, err
			}
		}
	}
	return changed, nil
}

func publishable(t *catalog.Table) []*catalog.Leaf {
	if t.Problem != nil {
		return nil
	}
	if t.Root != nil && t.Root.Publish {
		return []*catalog.Leaf{t.Root}
	}
	return slices.DeleteFunc(slices.Clone(t.Leaves), func(l *catalog.Leaf) bool { return !l.Publish })
}

// add publishes a relation. ADD TABLE does not wait for writers, whose changes
// an existing slot could then miss; a SHARE lock sees them out first.
func (s Source) add(ctx context.Context, t *catalog.Table, leaf *catalog.Leaf, publication string, streaming bool) (bool, error) {
	lock := pg.Lock{Table: leaf.Name.SQL(), Mode: pg.ShareUpdateExclusive}
	if streaming {
		lock.Mode, lock.Tree = pg.Share, leaf.Kind == catalog.Partitioned
	}
	err := s.alter(ctx, lock, "ALTER PUBLICATION "+schema.Quote(publication)+" ADD TABLE ONLY "+leaf.Name.SQL())
	if !pg.Busy(err) && !pg.Refused(err) {
		return err == nil, err
	}
	for _, l := range t.Leaves {
		if l == leaf || leaf == t.Root {
			l.Problem = postponed("publish", leaf, err)
		}
	}
	return false, nil
}

func postponed(verb string, leaf *catalog.Leaf, err error) *problem.Problem {
	return problem.New(fmt.Sprintf("cannot %s %s yet: %s", verb, leaf.Name, pg.Message(err)), "pgsilt tries again by itself")
}

// ApplyIdentities sets REPLICA IDENTITY FULL where it is needed and the config
// allows it, and reports whether it changed anything.
func (s Source) ApplyIdentities(ctx context.Context, tables []*catalog.Table) (changed bool, err error) {
	for _, t := range tables {
		for _, leaf := range t.Leaves {
			if t.Problem != nil || !t.Mends(leaf) {
				continue
			}
			switch err := s.alter(ctx, pg.Lock{Table: leaf.Name.SQL(), Mode: pg.AccessExclusive},
				"ALTER TABLE ONLY "+leaf.Name.SQL()+" REPLICA IDENTITY FULL"); {
			case err == nil:
				slog.Info("set REPLICA IDENTITY FULL", "table", leaf.Name)
				changed = true
			case pg.Busy(err) || pg.Refused(err):
				leaf.Problem = postponed("set REPLICA IDENTITY FULL on", leaf, err)
			default:
				return changed, err
			}
		}
	}
	return changed, nil
}

func (s Source) alter(ctx context.Context, lock pg.Lock, statement string) (err error) {
	locks := []pg.Lock{{Table: lock.Table, Mode: lock.Mode}}
	if lock.Tree {
		locks = append(locks, lock)
	}
	for attempt := range 3 {
		if attempt > 0 {
			s.DB.Owner().Quiet(ctx, lock.Table)
			if err := s.DB.Breathe(ctx); err != nil {
				return err
			}
		}
		err = s.DB.Owner().Locked(ctx, locks, func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, statement)
			return err
		})
		if !pg.Busy(err) {
			break
		}
	}
	return err
}
