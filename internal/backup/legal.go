package backup

import (
	"context"
	"slices"
	"strings"

	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/internal/store"
)

// LegalRecords is the folder beside a backup that has its archive's holds and erasures, those made after the backup too.
type LegalRecords struct{ *store.Store }

// LegalRecordsIn returns an archive's folder in a backup's place.
func LegalRecordsIn(place *store.Store, archive string) LegalRecords {
	return LegalRecords{place.Within("legal", strings.ToLower(archive))}
}

// Exists reports whether a place has any file of an archive's backup.
func Exists(ctx context.Context, place *store.Store, c *schema.Catalog) (bool, error) {
	names, err := place.List(ctx)
	return slices.ContainsFunc(names, func(name string) bool { return strings.HasSuffix(name, suffixOf(c)) }), err
}

// Names lists the records that were written whole.
func (l LegalRecords) Names(ctx context.Context) ([]string, error) {
	names, err := l.List(ctx)
	return slices.DeleteFunc(names, func(name string) bool { return strings.HasPrefix(name, ".") }), err
}
