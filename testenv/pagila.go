package testenv

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/localpg"
)

// LoadPagila needs $PAGILA to name a folder with pagila-schema.sql and pagila-data.sql.
func (d *Database) LoadPagila() {
	bin, err := localpg.Bin()
	require.NoError(d.t, err)
	for _, file := range []string{"pagila-schema.sql", "pagila-data.sql"} {
		output, err := exec.Command(filepath.Join(bin, "psql"), "-qX", "-v", "ON_ERROR_STOP=1", "-f", filepath.Join(os.Getenv("PAGILA"), file), d.URL).CombinedOutput()
		require.NoError(d.t, err, string(output))
	}
}
