package audit

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/ClickHouse/clickhouse-go/v2"
)

// SetLogin makes a read-only login on a ClickHouse server, from the SHA-256 of its password in hex.
func (s *Store) SetLogin(ctx context.Context, login, passwordHash string) error {
	err := s.forLogin(ctx, login, "CREATE USER OR REPLACE `%s` IDENTIFIED WITH sha256_hash BY ? SETTINGS PROFILE 'auditor'", passwordHash)
	if err != nil {
		return err
	}
	return s.forLogin(ctx, login, "GRANT SELECT ON airlock.* TO `%s`")
}

// DropLogin removes a login that SetLogin made, and reports whether there was one.
func (s *Store) DropLogin(ctx context.Context, login string) (existed bool, err error) {
	if err = s.forLogin(ctx, login, "DROP USER `%s`"); hasCode(err, unknownUser) {
		return false, nil
	}
	return err == nil, err
}

var loginName = regexp.MustCompile(`^[\w-]+$`)

// forLogin runs a statement with the login's name in the place of %s.
func (s *Store) forLogin(ctx context.Context, login, statement string, args ...any) error {
	if !loginName.MatchString(login) {
		return fmt.Errorf("%.80q cannot name a login", login)
	}
	err := s.conn.Exec(ctx, strings.Replace(statement, "%s", login, 1), args...)
	if hasCode(err, accessDenied) {
		return fmt.Errorf("%w; give the login airlock the grants that a new 'airlock deploy config' writes in clickhouse-users.xml", err)
	}
	return err
}

// ClickHouse's codes.
const readOnly, unknownUser, queryProhibited, accessDenied, authenticationFailed = 164, 192, 392, 497, 516

func hasCode(err error, codes ...int32) bool {
	exception, ok := errors.AsType[*clickhouse.Exception](err)
	return ok && slices.Contains(codes, exception.Code)
}

// LoginRefused reports whether err says that the login is wrong, or no longer exists.
func LoginRefused(err error) bool { return hasCode(err, unknownUser, authenticationFailed) }
