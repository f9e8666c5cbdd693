package proof

import (
	"context"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/pgsilt/pgsilt/internal/catalog"
)

// checkEncoding refuses text that restore would give back as other bytes. Both
// sides of a comparison are in UTF-8, where that cannot show. Only the EUC
// encodings have several codes for one character.
func (m *Moment) checkEncoding(ctx context.Context, leaf *catalog.Leaf, where string) error {
	encoding := m.sides.DB.Encoding
	if !strings.HasPrefix(encoding, "EUC_") {
		return nil
	}
	return m.Snapshot.Read(ctx, func(ctx context.Context, conn *pgx.Conn) error {
		var changes bool
		err := conn.QueryRow(ctx, `SELECT EXISTS (SELECT FROM ONLY `+leaf.Name.SQL()+` t
			WHERE `+where+` AND convert_from(convert_to(ROW(t.*)::text, 'UTF8'), 'UTF8') <> ROW(t.*)::text)`, pgx.QueryExecModeExec).Scan(&changes)
		if changes {
			return &Refusal{Reason: "it has " + encoding + " text that would come back from UTF-8 with other codes for the same characters; " +
				"normalise it with SET column = convert_from(convert_to(column, 'UTF8'), 'UTF8')"}
		}
		return err
	})
}
