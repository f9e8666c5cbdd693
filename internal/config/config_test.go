package config

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/change"
	"github.com/pgsilt/pgsilt/internal/problem"
)

const sample = `source: postgres://u:${TEST_PASSWORD}@db/shop
lock_budget: 1 s
copy: {workers: 4, max_rate: 50MB/s}
tables:
  - customers
  - name: sales."Order Items"
    on_delete: keep
    retention:
      keep: 3 months
      mode: truncate
`

func TestAFileAsPeopleSaveIt(t *testing.T) {
	t.Setenv("TEST_PASSWORD", "p@ss/ #")
	policy := NewRetention("3 months")
	policy.Mode = change.Truncate
	want := &Config{
		Source: "postgres://u:p%40ss%2F%20%23@db/shop", Name: "pgsilt", DataDir: "pgsilt-data", Timezone: "UTC", LockBudget: time.Second,
		Prune: &Schedule{Text: "30 4 * * *"}, OnConflict: SourceWins,
		Copy:   Copy{Workers: 4, MaxRate: Rate{PerSecond: 50e6}},
		Tables: []Table{{Name: "customers"}, {Name: `sales."Order Items"`, KeepDeleted: true, Retention: policy}},
	}
	for _, text := range []string{
		sample, "\ufeff" + sample, strings.ReplaceAll(sample, "\n", "\r\n"), strings.ReplaceAll(sample, "\n", "  \n"), "---\n" + sample + "---\n",
		strings.NewReplacer("truncate", "TRUNCATE", ": keep", ": Keep", "MB", " mb").Replace(sample),
	} {
		got, err := Parse("f", []byte(text))
		require.NoError(t, err, text)
		require.EqualExportedValues(t, want, got)
	}
}

func TestEachFaultHasItsLineAndFix(t *testing.T) {
	t.Setenv("TEST_PASSWORD", "secret")
	for _, c := range [][3]string{
		{"retention:", "retension:", "f:8: unknown key \"retension\"\n  fix: the nearest valid key here is retention"},
		{"TEST_PASSWORD", "TEST_UNSET", "f:1: source uses ${TEST_UNSET}, which is not set"},
		{"source: ", "source:", "f: "},
		{"3 months", "90", `f:9: keep cannot be "90"`},
		{"3 months", "6m", `f:9: keep cannot be "6m"`},
		{"3 months", "-1 day", "f:9: keep cannot be"},
		{"3 months", "", "f:9: keep has no value"},
		{"1 s", "200", "f:2: lock_budget cannot be"},
		{"50MB/s", "50", "f:3: max_rate cannot be"},
		{"mode: truncate", "window: 2h", "f:10: window needs a schedule"},
		{"mode: truncate", "schedule: at three", "f:10: schedule cannot be"},
		{"mode: truncate", "children: &a [{name: x, children: *a}]", "more than 1000 children"},
		{"mode: truncate", "children: [{name: x, join: order_id}]", "f:10: join must be a block"},
		{"keep: 3 months", "by: day", "f:9: keep is missing"},
		{"mode: truncate", "keep: 1 day", "f:10: keep is given twice"},
		{"on_delete: keep", "columns: [id]", "discard_excluded"},
	} {
		_, err := Parse("f", []byte(strings.ReplaceAll(strings.Replace(sample, c[0], c[1], 1), "\n", "\r\n")))
		require.ErrorContains(t, err, c[2])
		require.NotContains(t, err.Error(), "secret")
	}
}

func TestMasks(t *testing.T) {
	for _, c := range [][4]string{
		{"Calls_YYYYMM", "calls_202612", "calls_202613", "2026-12-01T00 2027-01-01T00"},
		{`"Calls.YYYY"`, "Calls.2026", "Callsx2026", "2026-01-01T00 2027-01-01T00"},
		{"c_DD_MM_YYYY_HH", "c_31_01_2026_23", "c_31_01_2026_24", "2026-01-31T23 2026-02-01T00"},
		{"c_IYYYwIW", "c_2026w53", "c_2026w53_old", "2026-12-28T00 2027-01-04T00"},
	} {
		mask, err := ParseMask(c[0])
		require.NoError(t, err)
		start, end := mask.Period(c[1], time.UTC)
		require.Equal(t, c[3], start.Format("2006-01-02T15 ")+end.Format("2006-01-02T15"))
		require.NotRegexp(t, mask.Pattern, c[2])
	}
	for _, text := range []string{"calls", "calls_yyyymm", "calls_MM", "calls_YYYYDD", "s.calls_YYYY"} {
		_, err := ParseMask(text)
		require.Error(t, err, text)
	}
}

func FuzzConfig(f *testing.F) {
	f.Add(sample)
	f.Add("source: &a x\ntables: &b [*a, *b, {name: a.*, exclude: *b}]")
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := Parse("f", []byte(text)); err != nil {
			require.True(t, problem.Is(err), err)
		} else {
			require.NotEmpty(t, c.Source)
			require.NotEmpty(t, c.Tables)
		}
	})
}

func FuzzMask(f *testing.F) {
	f.Add(`"a(b_YYYY\MM"`)
	f.Fuzz(func(t *testing.T, text string) {
		if mask, err := ParseMask(text); err == nil {
			start, end := mask.Period(strings.NewReplacer("YYYY", "2026", "MM", "02").Replace(text), time.UTC)
			require.False(t, end.Before(start))
		}
	})
}

func TestWindows(t *testing.T) {
	day := time.Date(2026, 3, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		window       string
		hour, closes int // zero if it is closed
	}{{"2 hours", 4, 5}, {"2h", 5, 0}, {"02:00-05:00", 4, 5}, {"02:00-05:00", 1, 0}, {"02:00-05:00", 6, 0}, {"22:00-05:00", 23, 29}, {"22:00-05:00", 4, 5}, {"22:00-05:00", 12, 0}} {
		config, err := Parse("f", []byte(`{source: s, tables: [{name: t, retention: {keep: 1 day, schedule: "0 3 * * *", window: "`+c.window+`"}}]}`))
		require.NoError(t, err)
		s := config.Tables[0].Retention.Schedule
		until, open := s.Open(s.Next(day), day.Add(time.Duration(c.hour)*time.Hour))
		if require.Equal(t, c.closes != 0, open, c); open {
			require.Equal(t, day.Add(time.Duration(c.closes)*time.Hour), until, c)
		}
	}
}
