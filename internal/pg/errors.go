package pg

import (
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// The SQLSTATE codes that pgsilt acts on.
const (
	BadEncoding           = "22021"
	Untranslatable        = "22P05"
	ForeignKeyViolation   = "23503"
	CheckViolation        = "23514"
	IdleTimeout           = "25P03"
	UndefinedSchema       = "3F000"
	InsufficientPrivilege = "42501"
	UndefinedColumn       = "42703"
	UndefinedObject       = "42704"
	UndefinedFunction     = "42883"
	UndefinedTable        = "42P01"
	Overlap               = "42P17"
	TooManyConnections    = "53300"
	LimitExceeded         = "53400"
	LockNotAvailable      = "55P03"
	raised                = "P0001"
	Canceled              = "57014"
)

// Is reports whether err is a server error with one of the codes.
func Is(err error, codes ...string) bool {
	var server *pgconn.PgError
	return errors.As(err, &server) && slices.Contains(codes, server.Code)
}

// Refused reports whether the server rejected the statement or its data, as
// opposed to being unreachable, busy or out of resources.
func Refused(err error) bool {
	var server *pgconn.PgError
	return errors.As(err, &server) && slices.Contains([]string{"0A", "22", "23", "2B", "3F", "42", "54", "P0"}, server.Code[:2])
}

// Message is the server's own wording of err.
func Message(err error) string {
	var server *pgconn.PgError
	if !errors.As(err, &server) {
		return err.Error()
	}
	if server.Detail == "" {
		return server.Message
	}
	return server.Message + ": " + strings.ReplaceAll(server.Detail, "\n", "; ")
}

// Literal quotes text for a statement that takes no parameters.
func Literal(text string) string { return "'" + strings.ReplaceAll(text, "'", "''") + "'" }
