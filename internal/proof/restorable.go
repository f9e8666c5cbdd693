package proof

import (
	"cmp"
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// checkRestorable refuses rows that PostgreSQL itself would not take back as
// they are. That cannot show in a comparison, whose two sides are alike.
func (m *Moment) checkRestorable(ctx context.Context, leaf *catalog.Leaf, where string) error {
	var faults [][2]string
	if encoding := m.sides.DB.Encoding; strings.HasPrefix(encoding, "EUC_") { // only these have several codes for one character
		faults = append(faults, [2]string{
			"convert_from(convert_to(ROW(t.*)::text, 'UTF8'), 'UTF8') <> ROW(t.*)::text",
			"it has " + encoding + " text that would come back from UTF-8 with other codes for the same characters; " +
				"normalise it with SET column = convert_from(convert_to(column, 'UTF8'), 'UTF8')",
		})
	}
	for _, a := range leaf.Kept {
		if a.Type.NestsRejection() {
			faults = append(faults, [2]string{
				`t.` + schema.Quote(a.Name) + `::text ~ '[{(,]\\*"+\\*"[,)}]'`,
				"its column " + schema.Typed(a.Name) + " has an empty value inside a " + a.Type.SQL + ", which PostgreSQL cannot read back in binary; make it NULL",
			})
		}
	}
	for _, fault := range faults {
		var found bool
		err := m.Snapshot.Read(ctx, func(ctx context.Context, conn *pgx.Conn) error {
			return conn.QueryRow(ctx, "SELECT EXISTS (SELECT FROM ONLY "+leaf.Name.SQL()+" t WHERE "+where+" AND "+fault[0]+")", pgx.QueryExecModeExec).Scan(&found)
		})
		if err != nil || found {
			return cmp.Or[error](err, &Refusal{Reason: fault[1]})
		}
	}
	return nil
}
