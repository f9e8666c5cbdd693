package scenario

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/pgsilt/pgsilt/testenv"
)

// random is a table t, with an id and random columns, and random work on it.
type random struct {
	*rapid.T
	e       *testenv.Env
	types   []sample
	columns []randomColumn
	// made counts the ids and the column names that have been used.
	made   int
	leaves []string
}

type randomColumn struct {
	name string
	sample
}

// generators gives values, beyond the samples, for the types whose stored form takes arithmetic.
var generators = map[string]*rapid.Generator[string]{
	"numeric":      rapid.StringMatching(`'-?[0-9]{1,60}(\.[0-9]{1,25})?'`),
	"numeric(8,2)": rapid.StringMatching(`'-?[0-9]{1,5}\.[0-9]{2}'`),
	"numeric[]":    rapid.StringMatching(`'\{(-?[0-9]{1,9}\.[0-9]{1,9},){0,3}NULL\}'`),
	"bigint":       rapid.Map(rapid.Int64(), func(n int64) string { return fmt.Sprintf("'%d'", n) }),
	"float8":       rapid.Map(rapid.Float64(), func(f float64) string { return fmt.Sprintf("'%g'", f) }),
	"date":         rapid.Map(rapid.IntRange(-2e6, 2e9), func(n int) string { return fmt.Sprintf("date '2000-01-01' + %d", n) }),
	"timestamptz": rapid.Map(rapid.Int64Range(-2e17, 9e17), func(n int64) string {
		return fmt.Sprintf("timestamptz 'epoch' + interval '%d hours %d us'", n/3600e6, n%3600e6%2e9)
	}),
	"text": rapid.OneOf(rapid.StringMatching(`'[^'\x00]{0,20}'`), rapid.StringMatching(`big\([0-9]\)`)),
}

func newRandom(t *rapid.T) *random {
	r := &random{T: t, e: testenv.New(t, toasted), leaves: []string{"t"}}
	r.types = installed(r.e)
	create := "CREATE TABLE t (id int NOT NULL"
	for range rapid.IntRange(1, 8).Draw(t, "columns") {
		c := r.newColumn()
		create, r.columns = create+", "+c.name+" "+c.sample.name, append(r.columns, c)
	}
	if rapid.Bool().Draw(t, "keyed") {
		create += ", PRIMARY KEY (id)"
	}
	if create += ")"; rapid.Bool().Draw(t, "partitioned") {
		r.leaves = []string{"t0", "t1"}
		create += ` PARTITION BY HASH (id); CREATE TABLE t0 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 0);
CREATE TABLE t1 PARTITION OF t FOR VALUES WITH (MODULUS 2, REMAINDER 1)`
	}
	r.exec(create)
	r.e.Configure("{name: t, replica_identity: full}")
	return r
}

func (r *random) exec(sql string) {
	r.Logf("%.400s", sql)
	r.e.Exec(sql)
}

func (r *random) next() int {
	r.made++
	return r.made
}

func (r *random) newColumn() randomColumn {
	types := r.types
	if rapid.Bool().Draw(r.T, "generated values") {
		types = slices.DeleteFunc(slices.Clone(types), func(s sample) bool { return generators[s.name] == nil })
	}
	return randomColumn{fmt.Sprint("c", r.next()), types[rapid.IntRange(0, len(types)-1).Draw(r.T, "type")]}
}

func (r *random) column() *randomColumn {
	return &r.columns[rapid.IntRange(0, len(r.columns)-1).Draw(r.T, "column")]
}

func (r *random) value(s sample) string {
	if g := generators[s.name]; g != nil && rapid.Bool().Draw(r.T, "generate") {
		return g.Draw(r.T, "value")
	}
	return s.literal(rapid.IntRange(0, len(s.values)).Draw(r.T, "sample"))
}

func (r *random) write() {
	for range rapid.IntRange(2, 8).Draw(r.T, "writes") {
		some := fmt.Sprintf(" WHERE id %% 3 = %d", rapid.IntRange(0, 2).Draw(r.T, "rows"))
		switch c := r.column(); rapid.IntRange(0, 6).Draw(r.T, "write") {
		case 4:
			r.exec("UPDATE t SET " + c.name + " = " + r.value(c.sample) + some)
		case 5:
			r.exec(fmt.Sprintf("UPDATE t SET id = %d WHERE id = (SELECT min(id) FROM t)", r.next()))
		case 6:
			r.exec("DELETE FROM t" + some)
		default:
			names, values := []string{"id"}, []string{fmt.Sprint(r.next())}
			for _, c := range r.columns {
				names, values = append(names, c.name), append(values, r.value(c.sample))
			}
			r.exec("INSERT INTO t (" + strings.Join(names, ", ") + ") VALUES (" + strings.Join(values, ", ") + ")")
		}
	}
}

func (r *random) alter() {
	c, fresh, leaf := r.column(), r.newColumn(), rapid.SampledFrom(r.leaves).Draw(r.T, "leaf")
	switch rapid.IntRange(0, 7).Draw(r.T, "alteration") {
	case 0:
		r.exec(fmt.Sprintf("ALTER TABLE t ADD %s %s DEFAULT %s", fresh.name, fresh.sample.name, r.value(fresh.sample)))
		r.columns = append(r.columns, fresh)
	case 1:
		r.exec(fmt.Sprintf("ALTER TABLE t DROP %s, ADD %s %s", c.name, fresh.name, fresh.sample.name))
		*c = fresh
	case 2:
		r.exec(fmt.Sprintf("ALTER TABLE t DROP %s, ADD %[1]s %s", c.name, c.sample.name))
	case 3:
		r.exec(fmt.Sprintf("ALTER TABLE t RENAME %s TO %s", c.name, fresh.name))
		c.name = fresh.name
	case 4:
		r.exec(fmt.Sprintf("ALTER TABLE t ALTER %s DROP DEFAULT, ALTER %[1]s TYPE %s USING %s", c.name, fresh.sample.name, r.value(fresh.sample)))
		c.sample = fresh.sample
	case 5:
		if r.e.Try("ALTER TABLE t ADD PRIMARY KEY (id)") != nil {
			r.exec("ALTER TABLE t DROP CONSTRAINT t_pkey; ALTER TABLE " + strings.Join(r.leaves, " REPLICA IDENTITY FULL; ALTER TABLE ") + " REPLICA IDENTITY FULL")
		}
	case 6:
		r.exec("TRUNCATE " + leaf)
	case 7:
		if r.exec("VACUUM FULL " + leaf); leaf != "t" {
			r.exec("ALTER TABLE t DETACH PARTITION " + leaf)
			r.exec("UPDATE " + leaf + " SET " + c.name + " = " + r.value(c.sample))
			r.exec("ALTER TABLE t ATTACH PARTITION " + leaf + " FOR VALUES WITH (MODULUS 2, REMAINDER " + leaf[1:] + ")")
		}
	}
}

// requireExact restores with no verify before it, so that nothing has had the chance to be mended.
func (r *random) requireExact() {
	r.e.Sync()
	exact(r, r.e, "t")
	r.e.Must("verify")
}

func TestRandomSchemasAndValues(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r := newRandom(t)
		r.write()
		r.e.Sync()
		r.write()
		require.NotContains(t, r.e.Sync().Stderr, "repaired")
		r.requireExact()
	})
}

func TestRandomDDL(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		r := newRandom(t)
		r.write()
		if r.e.Sync(); rapid.Bool().Draw(t, "running") {
			running(r.e)
		}
		for range rapid.IntRange(2, 6).Draw(t, "alterations") {
			r.write()
			if r.alter(); rapid.IntRange(0, 3).Draw(t, "sync") == 0 {
				r.e.Sync()
			}
		}
		r.write()
		r.requireExact()
	})
}
