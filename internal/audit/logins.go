package audit

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/ClickHouse/clickhouse-go/v2"
)

// SetLogin makes a read-only login on a ClickHouse server, from the SHA-256 of its password in hex.
func (s *Store) SetLogin(ctx context.Context, login, passwordHash string) error {
	name, err := identifier(login)
	if err == nil {
		err = s.conn.Exec(ctx, "CREATE USER OR REPLACE "+name+" IDENTIFIED WITH sha256_hash BY ? SETTINGS PROFILE 'auditor'", passwordHash)
	}
	if err == nil {
		err = s.conn.Exec(ctx, "GRANT SELECT ON airlock.* TO "+name)
	}
	return withAdvice(err)
}

func withAdvice(err error) error {
	if hasCode(err, accessDenied) {
		return fmt.Errorf("%w; give the login airlock the grants that a new 'airlock deploy config' writes in clickhouse-users.xml", err)
	}
	return err
}

// DropLogin removes a login that SetLogin made, and reports whether there was one.
func (s *Store) DropLogin(ctx context.Context, login string) (existed bool, err error) {
	name, err := identifier(login)
	if err == nil {
		err = s.conn.Exec(ctx, "DROP USER "+name)
	}
	if hasCode(err, unknownUser) {
		return false, nil
	}
	return err == nil, withAdvice(err)
}

var loginName = regexp.MustCompile(`^[\w-]+$`)

func identifier(login string) (string, error) {
	if !loginName.MatchString(login) {
		return "", fmt.Errorf("%.80q cannot name a login", login)
	}
	return "`" + login + "`", nil
}

// ClickHouse's codes.
const readOnly, unknownUser, queryProhibited, accessDenied, authenticationFailed = 164, 192, 392, 497, 516

func hasCode(err error, codes ...int32) bool {
	exception, ok := errors.AsType[*clickhouse.Exception](err)
	return ok && slices.Contains(codes, exception.Code)
}

// LoginRefused reports whether err says that the login is wrong, or no longer exists.
func LoginRefused(err error) bool { return hasCode(err, unknownUser, authenticationFailed) }
