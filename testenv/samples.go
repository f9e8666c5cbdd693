package testenv

import (
	"os"
	"os/exec"
	"path/filepath"

	"github.com/stretchr/testify/require"
)

// LoadPagila needs $PAGILA to name a folder with pagila-schema.sql and pagila-data.sql.
func (d *Database) LoadPagila() { d.load(os.Getenv("PAGILA"), "pagila-schema.sql", "pagila-data.sql") }

// LoadAirflow needs $AIRFLOW to name a folder with schema.sql, a dump of Apache Airflow 3's metadata schema.
func (d *Database) LoadAirflow() { d.load(os.Getenv("AIRFLOW"), "schema.sql") }

func (d *Database) load(folder string, files ...string) {
	for _, file := range files {
		psql := exec.Command(filepath.Join(d.Server.Bin, "psql"), "-qX", "-v", "ON_ERROR_STOP=1", "-f", filepath.Join(folder, file), d.URL)
		output, err := psql.CombinedOutput()
		require.NoError(d.t, err, string(output))
	}
}
