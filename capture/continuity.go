package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/pgsilt/pgsilt/checkpoint"
	"github.com/pgsilt/pgsilt/internal/ledger"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// Origin is which log a reader has been reading.
type Origin struct {
	Source       schema.Source `json:"source"`
	Publications string        `json:"publications"`
}

// Origin says which log the source has now.
func (s Source) Origin(ctx context.Context) (o Origin, err error) {
	if o.Source, err = s.Identify(ctx); err == nil {
		o.Publications, err = s.Publications(ctx)
	}
	return o, err
}

// Reached notes where and when the server was last reached. Only a process that may move the source changes a known address.
func Reached(known *schema.Source, now schema.Source, mayMove bool) {
	known.Started = now.Started
	if mayMove || known.Address == "" {
		known.Address = now.Address
	}
}

// Progress is how far a half of the pipeline has got.
type Progress struct {
	Origin
	Half ledger.Half
	LSN  checkpoint.LSN
	Beat uint64
	// Term is that of the archive's latest owner, or zero for capture.
	Term uint32
}

// Gap says why the log, whose origin is now, does not go on from p, or returns "". A reader of
// the slot passes its confirmed position, read before p was, and a reader of the relay zero.
func (s Source) Gap(ctx context.Context, now Origin, p Progress, confirmed checkpoint.LSN) (string, error) {
	slot, err := s.Slot(ctx)
	if err != nil {
		return "", err
	}
	slot.Confirmed = confirmed
	own, err := ledger.Read(ctx, s.DB, s.Name)
	if err != nil {
		return "", err
	}
	leader, err := ledger.Read(ctx, s.DB, s.Log)
	if err != nil {
		return "", err
	}
	term := p.Term
	if own != nil && p.Term != 0 {
		if term, err = ledger.Term(ctx, s.DB, s.Name); err != nil {
			return "", err
		}
	}
	switch gap := checkpoint.Gap(p.LSN, slot.Slot); {
	case !now.Source.SameDatabase(p.Source):
		return "another database was adopted as the source", nil
	case now.Source.Timeline != p.Source.Timeline:
		return fmt.Sprintf("the source is on timeline %d, not %d: it was promoted or recovered", now.Source.Timeline, p.Source.Timeline), nil
	case gap != "":
		return s.Released(ctx, gap)
	case p.Half == ledger.Apply && own != nil && own.Apply.Beat < p.Beat, p.Half == ledger.Capture && leader != nil && leader.Capture.Beat < p.Beat:
		return "the source is an old copy: it lacks what it had at the last checkpoint", nil
	case term < p.Term:
		return "the archive was last written from another copy of the source", nil
	case now.Publications != p.Publications:
		return Republished, nil
	}
	return "", nil
}

// Republished is the cause of a gap.
const Republished = "the publication was dropped or altered"

// Released says why pgsilt gave up the slot, if it did, and otherwise returns gap.
func (s Source) Released(ctx context.Context, gap string) (string, error) {
	entry, err := ledger.Read(ctx, s.DB, s.Log)
	if entry == nil {
		return gap, err
	}
	return cmp.Or(entry.Released, gap), nil
}

// Unaltered fails if the publications are no longer as they were.
func (s Source) Unaltered(ctx context.Context, publications string) error {
	now, err := s.Publications(ctx)
	if err == nil && now != publications {
		return errors.New(Republished)
	}
	return err
}
