package evolve

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// reading has one table that has been copied, with some published partitions.
func reading(partitions int) Look {
	table := &catalog.Table{Config: &config.Table{}, Name: schema.Name{Schema: "public", Table: "events"}}
	columns := []catalog.Attribute{{Num: 1, Column: schema.Column{Name: "id", Type: schema.Type{OID: 23, Name: "int4"}}}}
	for i := range partitions {
		name := schema.Name{Schema: "public", Table: fmt.Sprint("events_", i)}
		relation := &catalog.Relation{OID: schema.OID(100 + i), Name: name, Attributes: columns, Member: &catalog.Membership{}}
		table.Leaves = append(table.Leaves, &catalog.Leaf{Relation: relation, Table: table, Kept: columns, Key: []int16{1}})
	}
	return Look{
		Tables: []*catalog.Table{table}, Drained: true,
		Whole:   func(schema.TableID) bool { return true },
		Retired: func(*catalog.Leaf) (schema.SegmentID, bool) { return 0, false },
	}
}

// If each new partition needed a repair, a gap would never close while they kept coming.
func TestOnlyAPartitionFromInsideAGapNeedsARepair(t *testing.T) {
	c := &schema.Catalog{Gaps: []schema.Gap{{}}}
	Apply(c, reading(1))
	later := reading(2)
	later.Later = true
	Apply(c, later)

	require.Equal(t, schema.Stale, c.Relation(100).State)
	require.Equal(t, schema.Unchecked, c.Relation(101).State)
}
