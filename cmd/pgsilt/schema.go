package main

import (
	"os"

	"github.com/spf13/cobra"

	"github.com/pgsilt/pgsilt/internal/api"
	"github.com/pgsilt/pgsilt/internal/config"
)

func (c *cli) schema() *cobra.Command {
	var openAPI bool
	cmd := &cobra.Command{
		Use:     "schema",
		Short:   "Print the config's JSON Schema, or the API's OpenAPI file",
		Example: "  pgsilt schema > pgsilt.schema.json\n  pgsilt schema --openapi > openapi.yaml",
		Args:    cobra.NoArgs,
		RunE: func(*cobra.Command, []string) (err error) {
			text := []byte(config.Schema)
			if openAPI {
				text, err = api.OpenAPI()
			}
			if err == nil {
				_, err = os.Stdout.Write(text)
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&openAPI, "openapi", false, "print the OpenAPI file")
	return cmd
}
