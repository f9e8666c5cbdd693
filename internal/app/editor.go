package app

import (
	"cmp"
	"context"
	"slices"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/retention"
)

// Outline is one of the source's tables, as the policy editor needs it.
type Outline struct {
	Name       string `json:"name"`
	Partitions int    `json:"partitions"`
	// Times lists the columns that hold one, and Key is the range partition key among them.
	Times []string `json:"times"`
	Key   string   `json:"key"`
	// Parents lists its foreign keys.
	Parents []Tie `json:"parents"`
	// Draft is the retention that it has now.
	Draft config.Draft `json:"draft"`
}

// Tie is a foreign key.
type Tie struct {
	Table string            `json:"table"`
	Join  map[string]string `json:"join"`
}

func (a *App) canonical(ctx context.Context) func(string) string {
	known := map[string]string{}
	return func(text string) string {
		if known[text] == "" {
			if name, _, err := catalog.Resolve(ctx, a.db, text); err == nil {
				known[text] = name.String()
			}
		}
		return cmp.Or(known[text], text)
	}
}

// Outlines lists all the source's tables, in the config or not.
func (a *App) Outlines(ctx context.Context) ([]Outline, error) {
	if err := a.openSource(ctx); err != nil {
		return nil, err
	}
	all := &App{Config: new(*a.Config), db: a.db}
	tables, err := all.candidates(ctx, nil)
	outlines, canonical, drafts := []Outline{}, a.canonical(ctx), map[string]config.Draft{}
	for _, entry := range a.Config.Tables {
		if entry.Retention != nil {
			drafts[canonical(entry.Name)] = entry.Draft(canonical)
		}
	}
	for _, t := range tables {
		o := Outline{Name: t.Name.String(), Partitions: len(t.Leaves), Times: []string{}, Parents: []Tie{}, Draft: drafts[t.Name.String()]}
		if keys := retention.TimeKeys(t); len(keys) > 0 {
			o.Key = schema.Typed(keys[0])
		}
		for i := 0; t.Root != nil && i < len(t.Root.Attributes); i++ {
			if column := t.Root.Attributes[i]; slices.Contains([]string{"date", "timestamp", "timestamptz"}, column.Type.Name) {
				o.Times = append(o.Times, schema.Typed(column.Name))
			}
		}
		for _, key := range t.References {
			tie := Tie{key.To.String(), map[string]string{}}
			for i, column := range key.Columns {
				tie.Join[schema.Typed(column)] = schema.Typed(key.Targets[i])
			}
			o.Parents = append(o.Parents, tie)
		}
		o.Draft.Table = o.Name
		outlines = append(outlines, o)
	}
	return outlines, err
}

// Preview is what a draft comes to.
type Preview struct {
	// YAML is the table's entry for the config.
	YAML     string             `json:"yaml"`
	Problems []*problem.Problem `json:"problems"`
	Plan     *Retained          `json:"plan,omitempty"`
}

// Preview plans retention as a draft would have it. It changes nothing, but PostgreSQL reads the draft's SQL.
func (a *App) Preview(ctx context.Context, draft config.Draft) (*Preview, error) {
	if _, err := a.open(ctx); err != nil {
		return nil, err
	}
	p, trial := &Preview{}, *a
	var err error
	if p.YAML, trial.Config, err = a.Config.With(draft, a.canonical(ctx)); err == nil {
		p.Plan, err = trial.Retain(ctx, RetainRequest{Tables: []string{draft.Table}})
	}
	if p.Problems = problem.All(err); len(p.Problems) > 0 {
		return p, nil
	}
	return p, err
}
