package config

import _ "embed" // for the schema

// Schema is the config's JSON Schema, for editors. A test keeps its keys the same as the parser's.
//
//go:embed pgsilt.schema.json
var Schema string
