package app

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pgsilt/pgsilt/internal/catalog"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
	"github.com/pgsilt/pgsilt/retention"
	"github.com/pgsilt/pgsilt/sink/clickhouse"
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
	// Draft is the retention that it has now. One with only rules can have nothing that a draft shows, so HasPolicy tells.
	Draft     config.Draft `json:"draft"`
	HasPolicy bool         `json:"has_policy"`
}

// Tie is a foreign key.
type Tie struct {
	Table string            `json:"table"`
	Join  map[string]string `json:"join"`
}

func (a *App) canonical(ctx context.Context) config.Canonical {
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
		o := Outline{Name: t.Name.String(), Partitions: len(t.Leaves), Times: []string{}, Parents: []Tie{}}
		o.Draft, o.HasPolicy = drafts[o.Name]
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
	// YAML has the table's entry for the config, and then any others that must be written out for their tables to stay as they are.
	YAML     string             `json:"yaml"`
	Problems []*problem.Problem `json:"problems"`
	Plan     *Retained          `json:"plan,omitempty"`
}

// Preview checks a draft, and writes it as YAML. PostgreSQL parses the draft's SQL, but runs it only with evaluate, which adds the plan.
func (a *App) Preview(ctx context.Context, draft config.Draft, evaluate bool) (*Preview, error) {
	state, err := a.open(ctx)
	if err != nil {
		return nil, err
	}
	p, trial := &Preview{}, *a
	p.YAML, trial.Config, err = a.edit(ctx, state, draft)
	switch {
	case err != nil:
	case evaluate:
		p.Plan, err = trial.Retain(ctx, RetainRequest{Tables: []string{draft.Table}})
	default:
		err = trial.validate(ctx, state, draft.Table)
	}
	p.Problems = problem.All(err)
	if len(p.Problems) > 0 {
		return p, nil
	}
	return p, err
}

// edit returns the entries that apply a draft, and the config that would have them.
//
// A table can have its settings from a pattern, or from being someone's child. An entry of its own replaces those, and so does
// becoming or ceasing to be a child. So each table whose settings would change gets an entry that spells them out.
func (a *App) edit(ctx context.Context, state *clickhouse.State, draft config.Draft) (string, *config.Config, error) {
	before, err := a.entries(ctx, state)
	if err != nil {
		return "", nil, err
	}
	canonical := a.canonical(ctx)
	edit := a.Config.Edit(canonical)
	if err := edit.Apply(draft, before[canonical(draft.Table)]); err != nil {
		return "", nil, err
	}
	text, edited, err := edit.Result()
	if err != nil {
		return text, nil, err
	}
	after, err := (&App{Config: edited, db: a.db}).entries(ctx, state)
	if err != nil {
		return "", nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(before)) {
		was, now := before[name], after[name]
		if now == nil && !was.Unarchived || now != nil && !now.ArchivesLike(was) {
			edit.Pin(name, was)
		}
	}
	return edit.Result()
}

// entries returns, for each table, the config's entry that gives it its settings.
func (a *App) entries(ctx context.Context, state *clickhouse.State) (map[string]*config.Table, error) {
	tables, err := a.describe(ctx, state)
	entries := map[string]*config.Table{}
	for _, t := range slices.Backward(tables) { // of two, the first counts
		entries[t.Name.String()] = t.Config
	}
	return entries, err
}

// validate checks a table's policy without running any of its SQL. It changes the App's config, so call it on a trial one.
func (a *App) validate(ctx context.Context, state *clickhouse.State, name string) error {
	all, err := a.describe(ctx, state)
	if err != nil {
		return err
	}
	chosen, err := a.choose(ctx, all, []string{name})
	if err != nil {
		return err
	}
	t := chosen[0]
	if t.Config.Retention == nil {
		return problem.Usage(t.Name.String()+" has no retention", "give it a keep, such as 3 months")
	}
	clock, err := a.db.Clock(ctx, a.Config.Timezone, "")
	if err != nil {
		return err
	}
	assumeSeconds(&t.Config.Retention.Removal)
	_, err = retention.NewPolicy(ctx, a.db, t, all, clock)
	return err
}

// assumeSeconds spells out the default unit of each `by`. Without one, a policy evaluates an integer `by` on some rows, to check that default.
func assumeSeconds(removal *config.Removal) {
	if removal.By != "" {
		removal.Epoch = cmp.Or(removal.Epoch, time.Second)
	}
	for i := range removal.Children {
		assumeSeconds(&removal.Children[i].Removal)
	}
}
