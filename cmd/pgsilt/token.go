package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/api"
	"github.com/pgsilt/pgsilt/internal/app"
)

func (c *cli) token() *cobra.Command {
	var readOnly bool
	cmd := &cobra.Command{
		Use:     "token",
		Short:   "Print the operator's token for the console and the API",
		Example: "  curl -H \"Authorization: Bearer $(pgsilt token --read-only)\" 127.0.0.1:8344/api/status",
		Args:    cobra.NoArgs,
		RunE: c.with(func(_ context.Context, a *app.App, _ []string) error {
			tokens, err := api.TokensOf(a.Config)
			if err == nil {
				_, err = fmt.Println(map[bool]string{false: tokens.Operator, true: tokens.ReadOnly}[readOnly])
			}
			return err
		}),
	}
	cmd.Flags().BoolVar(&readOnly, "read-only", false, "print the read-only token instead")
	return cmd
}
