package scenario

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/internal/api"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/testenv"
)

// manual is the database that the docs speak of.
const manual = `
	CREATE TABLE customers (id int PRIMARY KEY);
	CREATE TABLE orders (id int, created_at timestamptz, customer int, amount numeric(8,2), PRIMARY KEY (id, created_at)) PARTITION BY RANGE (created_at);
	CREATE TABLE orders_2026_01 PARTITION OF orders FOR VALUES FROM ('2026-01-01') TO ('2026-02-01');
	CREATE TABLE orders_later PARTITION OF orders FOR VALUES FROM ('2026-02-01') TO (MAXVALUE);
	CREATE TABLE order_lines (id int PRIMARY KEY, order_id int, ordered_at timestamptz, FOREIGN KEY (order_id, ordered_at) REFERENCES orders);
	CREATE TABLE jobs (id int PRIMARY KEY, finished_at timestamptz, state text);
	CREATE TABLE calls_202001 (id int PRIMARY KEY, started_at date); CREATE TABLE calls_209901 (LIKE calls_202001 INCLUDING ALL);
	INSERT INTO customers VALUES (1);
	INSERT INTO orders SELECT i, CASE WHEN i = 1 THEN '2026-01-05' ELSE now() END, 42, i FROM generate_series(1, 2000) i;
	INSERT INTO order_lines SELECT id, id, created_at FROM orders;
	INSERT INTO jobs VALUES (1, '2020-01-01', 'done'), (2, now(), 'done'), (3, now(), 'open'), (4, now(), 'open')`

var (
	fenced = regexp.MustCompile("(?s)```(sh|yaml)\n(.*?)```")
	moment = regexp.MustCompile(`(--from|--as-of) ('2026[^']*'|2026\S*)`)
	// endless matches the commands that go on until they are stopped.
	endless = regexp.MustCompile(`pgsilt (run( --role \w+| --adopt-source)?|replicate --to \S+) *(#|$)`)
)

func pages(t *testing.T) map[string]string {
	paths, err := filepath.Glob("../../docs/*.md")
	require.NoError(t, err)
	texts := map[string]string{}
	for _, path := range append(paths, "../../README.md") {
		content, err := os.ReadFile(path)
		require.NoError(t, err)
		texts[path] = string(content)
	}
	return texts
}

// TestTheDocsCommands runs each page's pgsilt commands in order, with only the addresses and the dates replaced. A YAML block that has a source becomes the config.
func TestTheDocsCommands(t *testing.T) {
	t.Parallel()
	for path, text := range pages(t) {
		if !regexp.MustCompile(`(?m)^pgsilt [a-z]+ `).MatchString(text) {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			t.Parallel()
			p := newPage(t, filepath.Base(path), text)
			for _, block := range fenced.FindAllStringSubmatch(text, -1) {
				if p.apart && strings.HasPrefix(block[2], "source:") {
					require.NoError(t, os.WriteFile(filepath.Join(p.Dir, "pgsilt.yaml"), []byte(p.places.Replace(block[2])), 0o600))
				}
				for line := range strings.Lines(block[2]) {
					if block[1] == "sh" && strings.HasPrefix(line, "pgsilt ") {
						p.run(t, strings.TrimSpace(line))
					}
				}
			}
		})
	}
}

type page struct {
	*testenv.Env
	places *strings.Replacer
	moment string
	apart  bool
}

func newPage(t *testing.T, name, text string) *page {
	if strings.Contains(text, "\nsource: ") && name != "relay.md" { // its config has the default name, so it needs a server of its own
		e := alone(t, "", manual)
		return &page{Env: e, places: strings.NewReplacer("postgres://archiver@db/shop", e.URL), apart: true}
	}
	p := &page{Env: testenv.New(t, manual)}
	other := "'" + testenv.NewDatabase(t, nil).URL + "'"
	p.places = strings.NewReplacer("postgres://me@reports/shop", other, "postgres://me@scratch/db", other, "s3://lake", "s3://vault")
	switch name {
	case "files.md":
		p.Environ = testenv.NewS3(t).Environ
	case "relay.md":
		p.More = testenv.NewNATS(t, "").Start().Relay()
	case "api.md":
		p.Listen()
	}
	for _, program := range []string{"load", "nightly-load.sh", "psql"} { // the user's own
		require.NoError(t, os.Symlink("/bin/true", filepath.Join(p.Dir, program)))
	}
	p.Configure("customers", "{name: orders, retention: {keep: 3 months, children: [order_lines]}}").Sync()
	p.moment = p.Value("SELECT clock_timestamp()")
	p.Must("retain", "--execute", "--yes")
	return p
}

func (p *page) run(t *testing.T, line string) {
	command := moment.ReplaceAllString(p.places.Replace(line), "$1 '"+p.moment+"'")
	if p.apart {
		command = strings.Replace(command, p.URL, "'"+p.URL+"'", 1)
	}
	if strings.Contains(line, "backup restore") {
		p.Must("backup", "--to", "s3://vault/pgsilt")
		p.DropArchive()
	}
	if !endless.MatchString(line) {
		result := p.Script(command).Wait()
		require.Zero(t, result.Code, "%s\n%s", line, result.Text())
		return
	}
	before, last, _ := strings.Cut(command, "&& ")
	if last == "" {
		before, last = "true", command
	}
	process := p.Script(before + "; exec " + last)
	if strings.Contains(line, "replicate") {
		testenv.Eventually(t, "the replica", func() bool { return strings.Contains(p.Must("consumer", "list").Stdout, "replica:") })
	} else {
		testenv.Eventually(t, line, func() bool { return regexp.MustCompile("streaming|capturing").MatchString(process.Log()) })
	}
	if !strings.Contains(line, "--role") {
		p.Sync()
		process.Stop()
	}
}

func TestTheDocsAreCurrent(t *testing.T) {
	t.Parallel()
	var tests string
	for _, pattern := range []string{"*_test.go", "../chaos/*_test.go"} {
		paths, err := filepath.Glob(pattern)
		require.NoError(t, err)
		for _, path := range paths {
			content, err := os.ReadFile(path)
			require.NoError(t, err)
			tests += string(content)
		}
	}
	texts := pages(t)
	for path, text := range texts {
		for _, name := range regexp.MustCompile(`\bTest[A-Z]\w+`).FindAllString(text, -1) {
			require.True(t, strings.Contains(tests, "func "+name+"("), "%s names %s", path, name)
		}
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[#)]`).FindAllStringSubmatch(text, -1) {
			require.FileExists(t, filepath.Join(filepath.Dir(path), link[1]), path)
		}
		for _, block := range fenced.FindAllStringSubmatch(text, -1) {
			if yaml := regexp.MustCompile(`\$\{(\w+)}`).ReplaceAllString(block[2], "a-long-secret-for-$1"); block[1] == "yaml" && !strings.HasPrefix(yaml, "scrape_configs") {
				for key, value := range map[string]string{"source:": " postgres://db/shop\n", "tables:": " [orders]\n"} {
					if !strings.Contains("\n"+yaml, "\n"+key) {
						yaml += key + value
					}
				}
				_, err := config.Parse(path, []byte(yaml))
				require.NoError(t, err, yaml)
			}
		}
	}
	help := testenv.New(t).Must("--help").Stdout
	for _, command := range regexp.MustCompile(`(?m)^  ([a-z]+)  +[A-Z]`).FindAllStringSubmatch(help, -1) {
		require.Contains(t, texts["../../docs/commands.md"], "`"+command[1])
	}
	described, err := api.OpenAPI()
	require.NoError(t, err)
	kept, err := os.ReadFile("../../docs/openapi.yaml")
	require.NoError(t, err)
	require.True(t, string(described) == string(kept), "run: go run ./cmd/pgsilt schema --openapi > docs/openapi.yaml")
}
