package scenario

import (
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/testenv"
)

// edited opens a table in the policy editor, changes its draft, and returns the preview.
func edited(t *testing.T, a testenv.API, table, query string, change func(*config.Draft)) app.Preview {
	t.Helper()
	outlines := testenv.Call[[]app.Outline](a, "GET /api/catalog", "")
	draft := outlines[slices.IndexFunc(outlines, func(o app.Outline) bool { return o.Name == table })].Draft
	change(&draft)
	body, err := json.Marshal(draft)
	require.NoError(t, err)
	return testenv.Call[app.Preview](a, "POST /api/policy/preview"+query, string(body))
}

func TestTheEditorChangesOnlyWhatWasChanged(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, `CREATE SCHEMA hr;
		CREATE TABLE orders (id int PRIMARY KEY, day date, tenant text);
		CREATE TABLE refunds (id int PRIMARY KEY, day date);
		CREATE TABLE lines (id int PRIMARY KEY, day date, card text, order_id int REFERENCES orders, refund int REFERENCES refunds);
		CREATE TABLE hr.commission (id int PRIMARY KEY, day date, order_id int REFERENCES orders)`)
	a := e.Listen()
	e.Environ = []string{"TENANT=top-secret", "KEEP=3 months"}
	const (
		lines   = "{name: lines, exclude_columns: [card], mode: delete}"
		orders  = "name: orders, readers: sales, archive_keep: 7 years"
		policy  = `keep: "${KEEP}", by: day, where: "tenant <> '${TENANT}'", discard_excluded: true`
		refunds = "name: refunds, retention: {keep: 1 year, by: day, discard_excluded: true"
		// pinned is the settings that lines has as the first child of orders.
		pinned     = "name: public.lines, exclude_columns: [card], readers: sales, archive_keep: 7 years"
		commission = "name: hr.commission, readers: [hr], history: 90 days"
	)
	running(e.Configure("{"+orders+", retention: {"+policy+", children: [&lines "+lines+"]}}", "{"+refunds+", children: [*lines]}}",
		"{name: hr.*, exclude: [scratch], readers: [hr], history: 90 days}"))
	require.NotContains(t, a.As(testenv.ReadToken).Expect(200, "GET /api/catalog", ""), "top-secret")

	unchangedRefunds := "{" + refunds + ", children: [" + lines + "]}}"
	for name, c := range map[string]struct {
		table  string
		change func(*config.Draft)
		want   []string
	}{
		"variables and anchors": {"public.orders", func(d *config.Draft) { d.Where += " -- why\nAND id > 0" }, []string{
			"{" + orders + ", retention: {" + strings.Replace(policy, `}'"`, `}' -- why\nAND id > 0"`, 1) + ", children: [" + lines + "]}}",
			unchangedRefunds,
		}},
		"an aliased child": {"public.refunds", func(d *config.Draft) { d.Schedule = "@daily" }, []string{
			"{" + refunds + ", children: [" + lines + "], schedule: '@daily'}}",
		}},
		"a table that a pattern covers": {"hr.commission", func(d *config.Draft) { d.Keep, d.By = "1 year", "day" }, []string{
			"{" + commission + ", retention: {keep: 1 year, by: day}}",
		}},
		"a child that is taken off": {"public.orders", func(d *config.Draft) { d.Children = nil }, []string{
			"{" + orders + ", retention: {" + policy + "}}", unchangedRefunds, "{" + pinned + "}",
		}},
		"a new child that a pattern covers": {"public.orders", func(d *config.Draft) {
			d.Children = append(d.Children, config.DraftChild{Name: "hr.commission"})
		}, []string{
			"{" + orders + ", retention: {" + policy + ", children: [" + lines + ", hr.commission]}}", unchangedRefunds, "{" + commission + "}",
		}},
	} {
		preview := edited(t, a, c.table, "", c.change)
		require.Empty(t, preview.Problems, name)
		require.YAMLEq(t, "tables: ["+strings.Join(c.want, ", ")+"]", preview.YAML, name)
	}

	child := edited(t, a, "public.lines", "", func(d *config.Draft) { d.Keep, d.By = "1 year", "day" })
	require.YAMLEq(t, "tables: [{"+pinned+", retention: {keep: 1 year, by: day}}]", child.YAML)
	require.Contains(t, child.Problems[0].Fix, "discard_excluded")
	probing := edited(t, a, "public.refunds", "", func(d *config.Draft) { d.Keep = "${TENANT}" })
	require.Equal(t, "the editor cannot add ${TENANT}", probing.Problems[0].Cause)
}

func TestTheEditorRunsNoSQLUntilItIsToldTo(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, "CREATE TABLE jobs (id int PRIMARY KEY, day date); INSERT INTO jobs VALUES (1, '2020-01-01')")
	a := e.Listen()
	running(e.Configure("jobs"))
	victim := e.Connect()
	pid := victim.Value("SELECT pg_backend_pid()")
	hangUp := "pg_terminate_backend(" + pid + ", 5000)"
	byCondition := func(d *config.Draft) { d.Keep, d.By, d.Where = "1 month", "day", hangUp }
	for _, change := range []func(*config.Draft){byCondition, func(d *config.Draft) { d.Keep, d.By = "1 month", hangUp+"::int" }} {
		preview := edited(t, a, "public.jobs", "", change)
		require.Empty(t, preview.Problems)
		require.Nil(t, preview.Plan)
	}
	misspelt := edited(t, a, "public.jobs", "", func(d *config.Draft) { d.Keep, d.By, d.Where = "1 month", "day", "idd > 0" })
	require.Contains(t, misspelt.Problems[0].Cause, "idd")
	require.NoError(t, victim.Try("SELECT"))

	require.NotNil(t, edited(t, a, "public.jobs", "?evaluate=true", byCondition).Plan)
	require.Error(t, victim.Try("SELECT"))
}

func TestASignedOutCookieIsWorthNothing(t *testing.T) {
	t.Parallel()
	e := testenv.New(t, ev)
	browser := e.Listen().As("")
	running(e.Configure("ev"))
	const form = "application/x-www-form-urlencoded"
	signIn := func() string {
		response := browser.Open("POST /sign-in", "token="+testenv.OperatorToken, "Content-Type", form)
		require.NoError(t, response.Body.Close())
		return response.Cookies()[0].Name + "=" + response.Cookies()[0].Value
	}
	leaving, staying := signIn(), signIn()
	browser.Expect(200, "GET /api/status", "", "Cookie", leaving)
	events := browser.Open("GET /api/events", "", "Cookie", leaving)
	defer events.Body.Close()

	browser.Expect(303, "POST /sign-in", "", "Content-Type", form, "Cookie", leaving)
	browser.Expect(401, "GET /api/status", "", "Cookie", leaving)
	browser.Expect(200, "GET /api/status", "", "Cookie", staying)
	_, err := io.Copy(io.Discard, events.Body) // which returns because the stream ends
	require.NoError(t, err)
}
