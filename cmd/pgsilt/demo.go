package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5"
	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/app"
	"github.com/pgsilt/pgsilt/internal/config"
	"github.com/pgsilt/pgsilt/internal/embedded"
	"github.com/pgsilt/pgsilt/internal/localpg"
	"github.com/pgsilt/pgsilt/internal/pg"
	"github.com/pgsilt/pgsilt/internal/restore"
	"github.com/pgsilt/pgsilt/retention"
)

func (c *cli) demo() *cobra.Command {
	return &cobra.Command{
		Use:     "demo",
		Short:   "Show the whole job on a throwaway PostgreSQL",
		Example: "  pgsilt demo",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			ctx := cmd.Context()
			if _, err := embedded.Library(ctx); err != nil {
				return err
			}
			slog.SetDefault(slog.New(slog.NewTextHandler(c.display, &slog.HandlerOptions{Level: slog.LevelWarn})))
			server, err := localpg.Start(ctx)
			if err != nil {
				return err
			}
			defer server.Close()
			conn, err := pgx.Connect(ctx, server.URL("postgres"))
			if err != nil {
				return err
			}
			defer pg.Hangup(conn)
			settings := config.Default()
			settings.Source, settings.DataDir = server.URL("postgres"), filepath.Join(server.Dir, "archive")
			settings.Tables = []config.Table{{Name: "orders", Retention: config.NewRetention("3 months")}}
			d := &demo{app: &app.App{Config: settings, Progress: c.display}, conn: conn, out: os.Stdout}
			defer d.app.Close()
			return d.play(ctx)
		},
	}
}

const demoOrders = `
CREATE TABLE orders (id bigint, placed date, customer int, amount numeric(10,2), note text, PRIMARY KEY (id, placed))
	PARTITION BY RANGE (placed);
DO $$ DECLARE month date; BEGIN
	FOR ago IN REVERSE 5..0 LOOP
		month := date_trunc('month', current_date) - ago * interval '1 month';
		EXECUTE format('CREATE TABLE %I PARTITION OF orders FOR VALUES FROM (%L) TO (%L)',
			to_char(month, '"orders_"YYYY_MM'), month, month + interval '1 month');
		INSERT INTO orders SELECT (5 - ago) * 50000 + n, month + n % 28, n % 997, n % 9000 / 100.0 + 1, md5(n::text)
		FROM generate_series(1, 50000) n;
	END LOOP;
END $$`

type demo struct {
	app  *app.App
	conn *pgx.Conn
	out  io.Writer
	// oldest is the first partition to be dropped.
	oldest string
}

func (d *demo) play(ctx context.Context) error {
	steps := []struct {
		story string
		act   func(context.Context) error
	}{
		{"A throwaway PostgreSQL gets six monthly partitions of orders.", d.sql(demoOrders)},
		{"pgsilt run --once: copy them into an embedded ClickHouse.", d.mirror},
		{"The application updates 1,000 orders and deletes 10.",
			d.sql(`UPDATE orders SET amount = amount + 1 WHERE id % 300 = 0; DELETE FROM orders WHERE id BETWEEN 11 AND 20`)},
		{"pgsilt verify: catch up from the log, then compare every value.", d.verify},
		{"pgsilt retain: with `keep: 3 months`, the plan.", d.retain(false)},
		{"pgsilt retain --execute: prove each partition that is due, then drop it.", d.retain(true)},
		{"PostgreSQL is smaller. The archive still has every row.", d.totals},
		{"pgsilt restore --partition ... --execute: bring the oldest month back.", d.restore},
	}
	for i, step := range steps {
		fmt.Fprintf(d.out, "\n%d. %s\n\n", i+1, step.story)
		if err := step.act(ctx); err != nil {
			return err
		}
	}
	fmt.Fprintln(d.out, "\nNow on your own database: pgsilt init --source postgres://user@host/database")
	return nil
}

func (d *demo) sql(statements string) func(context.Context) error {
	return func(ctx context.Context) error {
		if _, err := d.conn.Exec(ctx, statements); err != nil {
			return err
		}
		return d.source(ctx)
	}
}

func (d *demo) source(ctx context.Context) error {
	var rows int64
	var sum string
	err := d.conn.QueryRow(ctx, `SELECT count(*), sum(amount)::text FROM orders`).Scan(&rows, &sum)
	fmt.Fprintf(d.out, "PostgreSQL: %d rows, amounting to %s\n", rows, sum)
	return err
}

func (d *demo) totals(ctx context.Context) error {
	return errors.Join(d.source(ctx), d.app.Query(ctx,
		`SELECT format('archive:    {} rows, amounting to {}', count(), toDecimalString(sum(amount), 2)) FROM orders`, "TabSeparated", "", d.out))
}

func (d *demo) mirror(ctx context.Context) error {
	if _, err := d.app.RunOnce(ctx, ""); err != nil {
		return err
	}
	return d.totals(ctx)
}

func (d *demo) verify(ctx context.Context) error {
	results, err := d.app.Verify(ctx, nil, false)
	if err != nil {
		return err
	}
	if printVerified(d.out, results); !results[0].OK() {
		return errFound
	}
	return nil
}

func (d *demo) retain(execute bool) func(context.Context) error {
	return func(ctx context.Context) error {
		result, err := d.app.Retain(ctx, app.RetainRequest{Execute: execute})
		if err != nil {
			return err
		}
		d.oldest = result.Partitions[0].Partition
		if printRetained(d.out, result); result.Count(retention.Held) > 0 {
			return errFound
		}
		return nil
	}
}

func (d *demo) restore(ctx context.Context) error {
	result, err := d.app.Restore(ctx, "", restore.Request{Table: "orders", Partition: d.oldest, Hold: restore.DefaultHold, Execute: true})
	if err != nil {
		return err
	}
	printRestored(d.out, result)
	return d.totals(ctx)
}
