package pgwrite

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// try runs a statement in a savepoint, and returns the server's refusal apart from other errors.
func try(ctx context.Context, tx pgx.Tx, sql string) (refusal, err error) {
	err = pgx.BeginFunc(ctx, tx, func(inner pgx.Tx) error {
		_, err := inner.Exec(ctx, sql)
		return err
	})
	if pg.Refused(err) {
		return err, nil
	}
	return nil, err
}

// typeName returns the name of a type that reads t's wire form, and creates it
// if the database lacks it. A missing domain gives way to its base type.
func typeName(ctx context.Context, tx pgx.Tx, t schema.Type) (string, error) {
	for _, name := range []string{t.SQL, t.BaseSQL} {
		if refusal, err := try(ctx, tx, "SELECT FROM pg_type WHERE oid = "+pg.Literal(name)+"::regtype"); refusal == nil {
			return name, err
		}
	}
	parts := make([]string, len(t.Parts))
	for i, part := range t.Parts {
		var err error
		if parts[i], err = typeName(ctx, tx, part); err != nil {
			return "", err
		}
	}
	if t.Kind == schema.Array {
		if element := t.Parts[0]; element.Kind == schema.Array && parts[0] != element.SQL { // only a domain nests arrays
			return element.SQL + "[]", createType(ctx, tx, element.SQL, func(string) string { return "CREATE DOMAIN " + element.SQL + " AS " + parts[0] })
		}
		return parts[0] + "[]", nil
	}
	return t.BaseSQL, createType(ctx, tx, t.BaseSQL, func(inSchema string) string { return definition(t, inSchema, parts) })
}

func createType(ctx context.Context, tx pgx.Tx, name string, statement func(inSchema string) string) error {
	var inSchema string
	if err := tx.QueryRow(ctx, `SELECT (parse_ident($1, false))[1]`, name).Scan(&inSchema); err != nil {
		return err
	}
	if err := ensureSchema(ctx, tx, inSchema); err != nil {
		return err
	}
	if _, err := tx.Exec(ctx, statement(inSchema)); err != nil {
		return fmt.Errorf("the type %s is missing, and creating it failed: %w", name, err)
	}
	return nil
}

func definition(t schema.Type, inSchema string, parts []string) string {
	switch create := "CREATE TYPE " + t.BaseSQL; {
	case t.Extension != "":
		return "CREATE EXTENSION " + schema.Quote(t.Extension) + " SCHEMA " + schema.Quote(inSchema)
	case t.Kind == schema.Enum:
		labels := make([]string, len(t.Labels))
		for i, label := range t.Labels {
			labels[i] = pg.Literal(label)
		}
		return create + " AS ENUM (" + strings.Join(labels, ", ") + ")"
	case t.Kind == schema.Composite:
		for i, name := range t.Labels {
			parts[i] = schema.Quote(name) + " " + parts[i]
		}
		return create + " AS (" + strings.Join(parts, ", ") + ")"
	case t.Kind == schema.Range:
		return create + " AS RANGE (subtype = " + parts[0] + ")"
	case t.Kind == schema.Multirange:
		return fmt.Sprintf("CREATE TYPE %s AS RANGE (subtype = %s, multirange_type_name = %s)",
			schema.Name{Schema: inSchema, Table: t.Name + "_part"}.SQL(), parts[0], t.BaseSQL)
	}
	return "SELECT NULL::" + t.BaseSQL // a type written in C; this fails with the server's own words
}

func ensureSchema(ctx context.Context, tx pgx.Tx, name string) error {
	var exists bool
	err := tx.QueryRow(ctx, `SELECT EXISTS (SELECT FROM pg_namespace WHERE nspname = $1)`, name).Scan(&exists)
	if err == nil && !exists {
		_, err = tx.Exec(ctx, "CREATE SCHEMA "+schema.Quote(name))
	}
	return err
}

// Definition is a table to create.
type Definition struct {
	Name    schema.Name
	Owner   string
	Columns []schema.Column
	Key     []string
	// Mirrored gives it a replica identity even if it gets no key.
	Mirrored bool
	// Renames gives columns the names that they are to have once the generated ones, which use the names in Columns, are made.
	Renames map[string]string
	// Inherits is its parent by inheritance, if it has one.
	Inherits schema.Name
}

// Create makes the table, without its key and owner.
func (d *Definition) Create(ctx context.Context, tx pgx.Tx) error {
	if err := ensureSchema(ctx, tx, d.Name.Schema); err != nil {
		return err
	}
	columns := make([]string, len(d.Columns))
	for i, c := range d.Columns {
		name, err := typeName(ctx, tx, c.Type)
		if err != nil {
			return err
		}
		columns[i] = schema.Quote(c.Name) + " " + name
		if c.Collation != "" {
			if refusal, err := try(ctx, tx, "SELECT '' COLLATE "+c.Collation); err != nil {
				return err
			} else if refusal == nil {
				columns[i] += " COLLATE " + c.Collation
			}
		}
		if c.Generated != "" {
			columns[i] += " GENERATED ALWAYS AS (" + c.Generated + ") STORED"
		}
		if c.NotNull {
			columns[i] += " NOT NULL"
		}
	}
	sql := "CREATE TABLE " + d.Name.SQL() + " (" + strings.Join(columns, ", ") + ")"
	if d.Inherits != (schema.Name{}) {
		sql += " INHERITS (" + d.Inherits.SQL() + ")"
	}
	_, err := tx.Exec(ctx, sql+Renaming(d.Name, d.Renames))
	if pg.Is(err, pg.UndefinedFunction) {
		return problem.New("a generated column of "+d.Name.String()+" cannot be made: "+pg.Message(err), "create that function in the target database first")
	}
	return err
}

// Renaming is the statements, each after a semicolon, that rename columns. They go by way of other names, as two may be swapping theirs.
func Renaming(table schema.Name, renames map[string]string) string {
	var first, then string
	for i, name := range slices.Sorted(maps.Keys(renames)) {
		first += fmt.Sprintf("; ALTER TABLE %s RENAME %s TO pgsilt_%d", table.SQL(), schema.Quote(name), i)
		then += fmt.Sprintf("; ALTER TABLE %s RENAME pgsilt_%d TO %s", table.SQL(), i, schema.Quote(renames[name]))
	}
	return first + then
}

// AddColumn gives a table another column, unless it has one of that name.
func AddColumn(ctx context.Context, tx pgx.Tx, table schema.Name, c schema.Column) error {
	name, err := typeName(ctx, tx, c.Type)
	if c.Generated != "" {
		name += " GENERATED ALWAYS AS (" + c.Generated + ") STORED"
	}
	if err == nil {
		_, err = tx.Exec(ctx, "ALTER TABLE "+table.SQL()+" ADD COLUMN IF NOT EXISTS "+schema.Quote(c.Name)+" "+name)
	}
	return err
}

// Finish gives the filled table its key and its owner, and says what it could not.
func (d *Definition) Finish(ctx context.Context, tx pgx.Tx) (notes []string, err error) {
	var steps [][2]string
	if len(d.Key) > 0 { // a key that was used again after retention is there twice
		steps = append(steps, [2]string{"ADD PRIMARY KEY (" + quoteAll(d.Key) + ")", "has no primary key"})
	}
	if d.Owner != "" {
		steps = append(steps, [2]string{"OWNER TO " + schema.Quote(d.Owner), "does not have its owner"})
	}
	for _, step := range steps {
		refusal, err := try(ctx, tx, "ALTER TABLE "+d.Name.SQL()+" "+step[0])
		if err != nil {
			return nil, err
		}
		if refusal != nil {
			notes = append(notes, fmt.Sprintf("%s %s: %s", d.Name, step[1], pg.Message(refusal)))
		}
	}
	if d.Mirrored && (len(d.Key) == 0 || len(notes) > 0) {
		_, err = tx.Exec(ctx, "ALTER TABLE "+d.Name.SQL()+" REPLICA IDENTITY FULL")
	}
	return notes, err
}
