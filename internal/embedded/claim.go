package embedded

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Claim says whose archive a pipeline's is. Configs in one folder have the same data folder unless they say otherwise.
type Claim struct {
	// Config is the config file's path from the data folder.
	Config string `json:"config"`
	// Source is the database's address, without a user or a password.
	Source string `json:"source"`
}

const claimSuffix = ".claim.json"

// ReadClaim returns a pipeline's claim in a data folder, or nil if it has made none.
func ReadClaim(dir, pipeline string) (*Claim, error) {
	path := filepath.Join(dir, pipeline+claimSuffix)
	content, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var claim Claim
	if json.Unmarshal(content, &claim) != nil {
		return nil, fmt.Errorf("%s is damaged; delete it, and `pgsilt run` makes it again", path)
	}
	return &claim, nil
}

// Save makes it the pipeline's claim in a data folder.
func (c Claim) Save(dir, pipeline string) error {
	old, err := ReadClaim(dir, pipeline)
	if err == nil && old != nil && *old == c {
		return nil
	}
	content, err := json.Marshal(c)
	if err != nil {
		return err
	}
	return writeFile(filepath.Join(dir, pipeline+claimSuffix), bytes.NewReader(append(content, '\n')))
}

// claimedPipelines names the pipelines that have a claim in a data folder.
func claimedPipelines(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	var pipelines []string
	for _, entry := range entries {
		pipeline, isClaim := strings.CutSuffix(entry.Name(), claimSuffix)
		if isClaim {
			pipelines = append(pipelines, pipeline)
		}
	}
	return pipelines, err
}
