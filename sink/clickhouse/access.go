package clickhouse

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/ClickHouse/ch-go/proto"

	"github.com/pgsilt/pgsilt/internal/problem"
	"github.com/pgsilt/pgsilt/internal/schema"
)

// readersOnly makes an inner view raise an error for all but the table's roles.
func (a *Archive) readersOnly(t *schema.Table, sql string) string {
	if len(t.Readers) == 0 {
		return sql
	}
	roles := join(t.Readers, literal)
	holders := func(column, of string) string {
		return "SELECT " + column + " FROM system.role_grants WHERE granted_role_name IN (" + of + ")"
	}
	guarded := fmt.Sprintf("SELECT * FROM (%s) WHERE (SELECT throwIf(currentUser() != %s AND "+
		"currentUser() NOT IN (%s OR granted_role_name IN (%s)), %s)) = 0",
		sql, literal(a.user()), holders("ifNull(user_name, '')", roles), holders("ifNull(role_name, '')", roles),
		literal(fmt.Sprintf("only the role %s may read %s", strings.Join(t.Readers, " or "), t.Name)))
	return settled(guarded, a.viewSettings)
}

// CheckReaders refuses a user who could not see which users have a role.
func (a *Archive) CheckReaders(ctx context.Context) error {
	_, err := a.number(ctx, "SELECT count() AS n FROM system.role_grants")
	if hasCode(err, codeAccessDenied) {
		return problem.New("the archive's user cannot see who has the roles in `readers`",
			fmt.Sprintf("GRANT SHOW USERS, SHOW ROLES ON *.* TO %s; GRANT SELECT ON system.role_grants TO %[1]s;", identifier(a.user())))
	}
	return err
}

func (a *Archive) user() string { return cmp.Or(a.options.Auth.Username, "default") }

func (a *Archive) granted(ctx context.Context, what string) (yes bool, err error) {
	var granted proto.ColUInt8
	err = a.t.scan(ctx, "CHECK GRANT "+what, proto.Results{{Data: &granted}}, func() error {
		yes = granted[0] != 0
		return nil
	})
	return yes, plain(err)
}
