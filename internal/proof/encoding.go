package proof

import (
	"context"
	"strings"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/pg"
)

// checkEncoding refuses text that restore would give back as other bytes. Both
// sides of a comparison are in UTF-8, where that cannot show. Only the EUC
// encodings have several codes for one character.
func (s *Sides) checkEncoding(ctx context.Context, snapshot *pg.Snapshot, leaf *catalog.Leaf) error {
	if !strings.HasPrefix(s.DB.Encoding, "EUC_") {
		return nil
	}
	row := "ROW(" + leaf.Name.SQL() + ".*)::text"
	scan, err := snapshot.Scan(ctx, uint32(leaf.OID), []string{"convert_from(convert_to(" + row + ", 'UTF8'), 'UTF8') = " + row}, 1)
	for part := 0; err == nil && part < scan.Ranges; part++ {
		err = scan.Read(ctx, part, func(tuple []byte) error {
			if tuple[len(tuple)-1] == 0 {
				return &Refusal{Reason: "it has " + s.DB.Encoding + " text that would come back from UTF-8 with other codes for the same characters; " +
					"normalise it with SET column = convert_from(convert_to(column, 'UTF8'), 'UTF8')"}
			}
			return nil
		})
	}
	return err
}
