package catalog

import (
	"fmt"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Leaf is a relation that holds rows, seen through its table's config.
type Leaf struct {
	*Relation
	Table *Table
	// Kept lists the attributes that the config does not exclude.
	Kept []Attribute
	// Ignored names those that are excluded or generated, and so not stored.
	Ignored []string
	// Key is how the log identifies a row. Empty: by all its values.
	Key []int16
	// Problem keeps it from being mirrored.
	Problem *problem.Problem
	// NeedsFull means that REPLICA IDENTITY FULL would end the problem.
	NeedsFull bool
	// Publish says that it belongs in a publication in its own name.
	Publish bool
	// harmful means that publishing it would break the application's writes, or the stream.
	harmful bool
}

func (t *Table) leaf(db *pg.DB, r *Relation) *Leaf {
	l := &Leaf{Relation: r, Table: t}
	for _, a := range r.Attributes {
		excluded := slices.Contains(t.columns, a.Name) != (t.Config.Columns != nil)
		if !excluded {
			l.Kept = append(l.Kept, a)
		}
		if excluded || a.Generated != "" {
			l.Ignored = append(l.Ignored, a.Name)
		}
	}
	if t.Config.Unarchived {
		l.Problem = l.inaccessible(db)
		return l
	}
	identity := l.identify(t.Config.AppendOnly)
	l.harmful = identity != nil
	if l.Problem = l.obstacle(db); l.Problem == nil {
		l.Problem = identity
	} else {
		l.NeedsFull = false
	}
	return l
}

// Mends reports whether the config lets pgsilt end the leaf's problem, by REPLICA IDENTITY FULL.
func (t *Table) Mends(l *Leaf) bool { return l.NeedsFull && t.Config.FullIdentity }

func (l *Leaf) stores(key []int16) bool {
	return len(key) > 0 && !slices.ContainsFunc(key, func(num int16) bool {
		return slices.Contains(l.Ignored, l.Attribute(num).Name)
	})
}

// identify sets the key, or says why updates and deletes could not be followed.
func (l *Leaf) identify(appendOnly bool) *problem.Problem {
	key := l.PrimaryKey
	if l.Identity == identityIndex {
		key = l.IdentityKey
	}
	if l.stores(key) {
		l.Key = key
	}
	virtual := slices.ContainsFunc(l.Attributes, func(a Attribute) bool { return a.Virtual })
	switch {
	case appendOnly, l.Key != nil && (l.Identity == identityDefault || l.Identity == identityIndex), l.Identity == identityFull && !virtual:
		return nil
	case virtual:
		return problem.New(l.Name.String()+" has a virtual generated column and no key as its replica identity, so publishing it would make UPDATE and DELETE fail",
			"give it a primary key and REPLICA IDENTITY DEFAULT, or set `append_only: true` if rows are only ever inserted")
	}
	l.NeedsFull = true
	cause := " has no replica identity (a primary key that is not deferrable, or an identity index), so publishing it would make UPDATE and DELETE fail"
	if len(key) > 0 && l.Key == nil {
		cause = " has a generated or excluded column in its key, so its updates and deletes cannot be followed"
	}
	if l.Table.Config.FullIdentity {
		return problem.New(l.Name.String()+cause, "`pgsilt run` gives it REPLICA IDENTITY FULL, as `replica_identity: full` is set")
	}
	return problem.New(l.Name.String()+cause, fmt.Sprintf(
		"ALTER TABLE %s REPLICA IDENTITY FULL; or on the table set `replica_identity: full` to let pgsilt do that, "+
			"or `append_only: true` if rows are only ever inserted", l.Name))
}

func (l *Leaf) obstacle(db *pg.DB) *problem.Problem {
	name := l.Name.String()
	for _, a := range l.Attributes {
		if a.Type.Unstreamable() && !a.Virtual {
			l.harmful = true
			return problem.New(fmt.Sprintf("%s.%s is of type %s, which PostgreSQL cannot send in binary", name, schema.Typed(a.Name), a.Type.SQL),
				"change the column to text or text[], or leave the table out")
		}
	}
	switch {
	case l.Kind != Foreign && !l.Logged:
		return problem.New(name+" is unlogged, so its changes are not in PostgreSQL's log", "ALTER TABLE "+name+" SET LOGGED;")
	case len(l.Ignored) == len(l.Attributes):
		return problem.New(name+" has no column to archive", "leave the table out")
	}
	return l.inaccessible(db)
}

// inaccessible says why not all its rows can be read or removed.
func (l *Leaf) inaccessible(db *pg.DB) *problem.Problem {
	name, role := l.Name.String(), schema.Typed(db.Config().ConnConfig.User)
	switch {
	case l.Kind == Foreign:
		return problem.New(name+" is a foreign table, whose changes are not in PostgreSQL's log", "detach it, or list its siblings one by one")
	case l.DetachPending:
		return problem.New(name+" has a pending detach, and its changes are no longer published",
			fmt.Sprintf("ALTER TABLE %s DETACH PARTITION %s FINALIZE;", l.Parent.Name, name))
	case !l.Readable:
		return problem.New(fmt.Sprintf("role %s may not read %s", role, name),
			fmt.Sprintf("GRANT USAGE ON SCHEMA %s TO %s; GRANT SELECT ON %s TO %[2]s;", schema.Typed(l.Name.Schema), role, name))
	case l.RowSecurity:
		return problem.New(fmt.Sprintf("row-level security would hide rows of %s from role %s", name, role), "ALTER ROLE "+role+" BYPASSRLS;")
	}
	return nil
}

// NotOwned is the problem of needing to be the relation's owner.
func (r *Relation) NotOwned(db *pg.DB, purpose string) *problem.Problem {
	role := schema.Typed(db.Owner().Config().ConnConfig.User)
	fix := fmt.Sprintf("ALTER TABLE %s OWNER TO %s;", r.Name, role)
	if !r.OwnerIsSuper {
		fix = fmt.Sprintf("GRANT %s TO %s; or %s", schema.Typed(r.Owner), role, fix)
	}
	return problem.New(fmt.Sprintf("role %s must own %s to %s", role, r.Name, purpose), fix)
}

// choosePublished publishes the root if every future partition will have an
// identity, so that their first rows are not missed. Otherwise each leaf waits its turn.
func (t *Table) choosePublished(db *pg.DB) {
	root := t.Root
	if root != nil && root.Kind == Partitioned && len(t.members) == 0 && (t.Config.AppendOnly || root.stores(root.PrimaryKey)) &&
		!root.harmful && !slices.ContainsFunc(t.Leaves, func(l *Leaf) bool { return l.harmful }) {
		if root.Publish = true; root.Member == nil && !root.Owned {
			t.Problem = root.NotOwned(db, "publish it")
		}
		return
	}
	for _, l := range t.Leaves {
		if l.Member == nil && !l.Owned && (l.Problem == nil || l.NeedsFull) {
			l.Problem, l.NeedsFull = l.NotOwned(db, "publish it"), false
		}
		l.Publish = l.Problem == nil
	}
}

// Published reports whether the leaf's changes are in the stream.
func (r *Relation) Published() bool {
	return r.Member != nil && !r.Member.Filtered || r.Parent != nil && r.Parent.Published()
}

// Print changes when the leaf's rows may have changed without the log saying
// so: a rewrite, a new column's default, or a spell outside the publication.
func (l *Leaf) Print() string {
	facts := fmt.Sprint(l.Filenode, l.Ignored)
	for _, a := range l.Kept {
		if a.Missing {
			facts += fmt.Sprint(" default ", a.Num)
		}
	}
	for r := l.Relation; r != nil; r = r.Parent {
		if facts += " in " + r.Attached; r.Member != nil {
			facts += fmt.Sprint(" by ", r.Member.OID)
		}
	}
	return fmt.Sprintf("%x", xxh3.HashString(facts))
}
