package ledger

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"
)

func FuzzReceipt(f *testing.F) {
	f.Add([]byte("12345678|archive|12345678|drop|12345678|1234|name|bound|12345678|12345678|digest||table|previous|chain|form"))
	f.Add([]byte("1|2"))
	f.Fuzz(func(t *testing.T, data []byte) {
		values := bytes.Split(data, []byte("|"))
		if receipt, archive, err := Parse(values); err == nil {
			require.Equal(t, []string{string(values[1]), string(values[3])}, []string{archive, string(receipt.Mode)})
		}
	})
}
