package pipeline

import (
	"context"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/purge"
)

// withoutErased squares the archive's holds and erasures with the source's, as either may be an older copy.
// It returns a receiver through which the stream brings no erased version back.
func (s *session) withoutErased(ctx context.Context, receiver change.Receiver) (change.Receiver, error) {
	purger := &purge.Purger{Archive: s.sides.Archive, State: s.feed.latest()}
	source := ledger.LegalRecords{DB: s.source.DB, Archive: purger.State.Catalog.Archive}
	if err := purger.Exchange(ctx, source); err != nil {
		return nil, err
	}
	return purger.OmitErased(ctx, receiver)
}
