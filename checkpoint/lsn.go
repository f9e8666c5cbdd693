package checkpoint

import (
	"fmt"
	"regexp"

	"github.com/jackc/pglogrepl"
)

// LSN is a byte offset in PostgreSQL's log. A transaction's LSN is where its
// commit record starts.
type LSN uint64

func (l LSN) String() string { return pglogrepl.LSN(l).String() }

var lsnForm = regexp.MustCompile(`^[0-9A-Fa-f]{1,8}/[0-9A-Fa-f]{1,8}$`)

// ParseLSN reads PostgreSQL's form, such as 0/16B3748.
func ParseLSN(text string) (LSN, error) {
	lsn, err := pglogrepl.ParseLSN(text)
	if err != nil || !lsnForm.MatchString(text) {
		return 0, fmt.Errorf("%q is not an LSN such as 0/16B3748", text)
	}
	return LSN(lsn), nil
}

// Before is the LSN given to a reconcile whose snapshot matches l: after every
// commit in the snapshot and before every other. Log records are aligned, so
// no real commit has it.
func (l LSN) Before() LSN { return l - 1 }

// Between reports whether l came from Before.
func (l LSN) Between() bool { return l%2 == 1 }

// Behind is how many bytes of log lie between l and a later head.
func (l LSN) Behind(head LSN) uint64 { return uint64(max(head, l) - l) }
