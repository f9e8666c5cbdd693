package scenario

import (
	"context"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/pgsilt/pgsilt/testenv"
)

var screenshots = flag.String("screenshots", "", "a folder for pictures of the console")

const shop = `
	CREATE TABLE orders (id int, at date, note text, PRIMARY KEY (id, at)) PARTITION BY RANGE (at);
	DO $$ DECLARE first date; BEGIN FOR n IN 0..11 LOOP
		first := date_trunc('month', now()) - make_interval(months => n);
		EXECUTE format('CREATE TABLE orders_%s PARTITION OF orders FOR VALUES FROM (%L) TO (%L)', to_char(first, 'YYYY_MM'), first, first + interval '1 month');
		INSERT INTO orders SELECT i, first, md5(i::text) FROM generate_series(1, 3000 - 180 * n) i;
	END LOOP; END $$;
	CREATE TABLE customers (id int PRIMARY KEY, seen date);
	CREATE TABLE jobs (id int PRIMARY KEY, created date, finished date, level text);
	INSERT INTO jobs VALUES (1, '2020-01-01', '2020-01-01', 'debug');
	CREATE FUNCTION noisy() RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RAISE ''evaluated''; END';
	CREATE TABLE "<img src=x onerror=alert(1)>" (id int PRIMARY KEY, customer int REFERENCES customers);`

func TestTheConsoleInChromium(t *testing.T) {
	t.Parallel()
	const hostile = "<img src=x onerror=alert(1)>"
	e := testenv.New(t, shop)
	a := e.Listen()
	running(e.Configure("{name: orders, retention: {keep: 6 months}}", "customers", `'"`+hostile+`"'`,
		`{name: jobs, retention: {by: finished, where: "level <> 'x' -- why\nAND id > 0", rules: [{name: debug, keep: 30 days, where: level = 'debug'}]}}`))
	e.Must("retain", "orders", "--execute", "--yes", "--limit", "3")
	e.Must("lease", "acquire", `"`+hostile+`"`, "--holder", hostile)

	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	ctx, cancel = chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:], chromedp.WindowSize(1280, 860), chromedp.WSURLReadTimeout(time.Minute))...)
	defer cancel()
	ctx, cancel = chromedp.NewContext(ctx)
	defer cancel()
	var fault atomic.Pointer[string]
	exceptions, requests := chromedp.Events(ctx, runtime.ExceptionThrown), chromedp.Events(ctx, network.RequestWillBeSent)
	go func() {
		for event, err := range exceptions {
			if err == nil {
				fault.Store(&event.ExceptionDetails.Text)
			}
		}
	}()
	go func() {
		for event, err := range requests {
			if err == nil && (!strings.HasPrefix(event.Request.URL, a.URL) || event.Request.URL == a.URL+"/x") {
				fault.Store(&event.Request.URL)
			}
		}
	}()
	do := func(actions ...chromedp.Action[chromedp.Void]) {
		t.Helper()
		require.NoError(t, chromedp.Do(ctx, actions...))
	}
	script := func(code string) chromedp.Action[chromedp.Void] { return chromedp.Evaluate[chromedp.Void](code) }
	press := func(label string) chromedp.Action[chromedp.Void] {
		return script(`window.confirm = () => true; [...document.querySelectorAll("button")].find(b => b.textContent == "` + label + `").click()`)
	}
	shows := func(picture string, texts ...string) {
		t.Helper()
		var page string
		for _, text := range texts {
			testenv.Eventually(t, "the console to show "+text, func() bool {
				page, _ = chromedp.Run(ctx, chromedp.Evaluate[string]("document.body.textContent")) // it may be loading
				return strings.Contains(page, text)
			})
		}
		require.NotRegexp(t, `undefined|NaN|\[object`, page)
		if *screenshots != "" && picture != "" {
			image, err := chromedp.Run(ctx, chromedp.CaptureScreenshot())
			require.NoError(t, err)
			require.NoError(t, os.WriteFile(filepath.Join(*screenshots, picture+".png"), image, 0o600))
		}
	}
	visit := func(page string) { do(script(`location.hash = "#/` + page + `"`)) }

	do(chromedp.Navigate(a.URL), chromedp.SendKeys(chromedp.CSS("input[name=token]"), testenv.OperatorToken+"\r"))
	shows("", "operator", hostile)
	visit("table/public.orders")
	shows("timeline", "retired 3", "due 2", "live 7")
	do(press("Remove what is due"))
	e.Await("SELECT count(*) = 7 FROM pg_inherits WHERE inhparent = 'orders'::regclass")
	visit("tasks/1")
	shows("tasks", "done", "public.orders_")
	visit("leases")
	shows("leases", "Leases", hostile)
	visit("receipts")
	shows("receipts", "public.orders_")
	visit("policy/public.customers")
	shows("", hostile, "Children that go")
	do(chromedp.Click(chromedp.CSS(".tree input")))
	shows("policy", "children:", "The policy is valid")
	do(chromedp.SendKeys(chromedp.CSS("#keep"), "x"))
	shows("", "keep cannot be")
	visit("policy/public.jobs")
	shows("", "name: debug")
	do(chromedp.SendKeys(chromedp.CSS("#schedule"), "0 3 * * *"), script(`where.setSelectionRange(999, 999)`),
		chromedp.SendKeys(chromedp.CSS("#where"), " AND noisy()"))
	shows("", "noisy()", "The policy is valid")
	written, err := chromedp.Run(ctx, chromedp.Evaluate[string](`document.querySelector("pre").textContent`))
	require.NoError(t, err)
	require.YAMLEq(t, `tables: [{name: jobs, retention: {by: finished, where: "level <> 'x' -- why\nAND id > 0 AND noisy()",
		rules: [{name: debug, keep: 30 days, where: level = 'debug'}], schedule: "0 3 * * *"}}]`, written)
	do(press("Evaluate"))
	shows("", "Verdict", "held") // as the function raises an error
	visit("")
	shows("overview", "mirrored")
	require.Nil(t, fault.Load())
	do(press("Sign out"), chromedp.WaitVisible(chromedp.CSS("input[name=token]")))
}
