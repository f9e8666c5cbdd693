package embedded

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // for the users' template
	"fmt"
	"maps"
	"path/filepath"
	"strings"
	"text/template"

	"github.com/pgsilt/pgsilt/internal/dialect"
)

const configXML = `<clickhouse>
  <users_config>users.xml</users_config>
  <timezone>UTC</timezone>
  <merge_tree><auto_statistics_types/></merge_tree>
</clickhouse>
`

//go:embed users.xml.tmpl
var usersText string

var usersTemplate = template.Must(template.New("users").Funcs(template.FuncMap{
	"sha256": func(password string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(password))) },
}).Parse(usersText))

// users fills in usersTemplate.
type users struct {
	Access    Access
	Database  string
	Pipelines []string
	Settings  map[string]string
	// Readers has each read-only user's password.
	Readers map[string]string
}

// writeSettings writes the engine's files of settings. Its readers may read the views of the pipelines.
func writeSettings(dir string, access Access, pipelines []string) error {
	readers := map[string]string{"reader": access.ReaderPassword}
	maps.Copy(readers, access.Roles)
	var text bytes.Buffer
	fields := users{Access: access, Database: Database, Pipelines: pipelines, Settings: dialect.Standard(), Readers: readers}
	if err := usersTemplate.Execute(&text, fields); err != nil {
		return err
	}
	if err := writeFile(filepath.Join(dir, "users.xml"), &text); err != nil {
		return err
	}
	return writeFile(filepath.Join(dir, "config.xml"), strings.NewReader(configXML))
}
