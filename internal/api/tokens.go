package api

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/problem"
)

// Tokens are the two secrets that requests can have.
type Tokens struct {
	Operator string `json:"operator"`
	ReadOnly string `json:"read_only"`
}

const tokensFile = "tokens.json"

// TokensOf returns the config's tokens. Those that it lacks are generated once, and kept in data_dir.
func TokensOf(c *config.Config) (Tokens, error) {
	if c.Listen == nil {
		return Tokens{}, problem.Usage("the config has no listen", "add `listen: true` to serve the console and the API")
	}
	var kept Tokens
	if c.Listen.OperatorToken == "" || c.Listen.ReadToken == "" {
		content, err := keptTokens(c.DataDir)
		if err != nil {
			return kept, fmt.Errorf("keeping the tokens in data_dir: %w", err)
		}
		if json.Unmarshal(content, &kept) != nil || min(len(kept.Operator), len(kept.ReadOnly)) < 16 {
			return kept, problem.New(filepath.Join(c.DataDir, tokensFile)+" is damaged", "delete it to get new tokens")
		}
	}
	return Tokens{cmp.Or(c.Listen.OperatorToken, kept.Operator), cmp.Or(c.Listen.ReadToken, kept.ReadOnly)}, nil
}

func keptTokens(dir string) ([]byte, error) {
	path := filepath.Join(dir, tokensFile)
	if content, err := os.ReadFile(path); !errors.Is(err, fs.ErrNotExist) {
		return content, err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	file, err := os.CreateTemp(dir, tokensFile)
	if err != nil {
		return nil, err
	}
	defer os.Remove(file.Name())
	err = json.NewEncoder(file).Encode(Tokens{rand.Text(), rand.Text()})
	if err == nil {
		err = file.Sync()
	}
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	if err := os.Link(file.Name(), path); err != nil && !errors.Is(err, fs.ErrExist) { // of two processes, the first wins
		return nil, err
	}
	return os.ReadFile(path)
}
