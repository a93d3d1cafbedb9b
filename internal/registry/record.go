package registry

import (
	"cmp"
	"context"
	"regexp"
	"strings"

	"github.com/airlock/airlock/internal/record"
	"github.com/airlock/airlock/internal/text"
)

// recorded runs a change that calls note once it knows that it will write. The event is then on disk before the change
// is. If the change fails after that, a second event says so.
func (r *Registry) recorded(ctx context.Context, change func(note func(*record.Admin) error) error) error {
	var noted *record.Admin
	err := change(func(a *record.Admin) error {
		if noted != nil {
			return nil // a compare-and-set is being repeated
		}
		if err := r.events.RecordAdmin(ctx, a); err != nil {
			return err
		}
		noted = a
		return nil
	})
	if err != nil && noted != nil {
		failure := &record.Admin{Actor: noted.Actor, Action: noted.Action + "_failed", Subject: noted.Subject, Detail: err.Error()}
		_ = r.events.RecordAdmin(context.WithoutCancel(ctx), failure) // the caller reports the first error
	}
	return err
}

// administer changes an account, and records that. The function returns the event, or nil if it needs none.
// known says that the name had an entry.
func (r *Registry) administer(ctx context.Context, name string, change func(a *Account, known bool) (*record.Admin, error)) (account Account, err error) {
	if err := checkName(name); err != nil {
		return Account{}, err
	}
	err = r.recorded(ctx, func(note func(*record.Admin) error) error {
		account, err = update(ctx, r, r.stream, accountPrefix+name, func(a *Account) error {
			known := a.Role != ""
			a.identify(name)
			event, err := change(a, known)
			if err != nil || event == nil {
				return err
			}
			event.Subject = name
			return note(event)
		})
		return err
	})
	return account, err
}

var tokenShape = regexp.MustCompile(`[A-Z2-7]{26}`)

// LoginFailed counts a refused login from a host, for the audit and the metrics.
func (r *Registry) LoginFailed(ctx context.Context, from, name, why string) {
	r.failedLogins.Add(1)
	known := name
	if account, err := r.Account(ctx, name); err != nil || !account.Known {
		// People do paste their token where the name goes.
		known, name = "", text.Clip(tokenShape.ReplaceAllString(name, "(a token)"), 64)
	}
	why = tokenShape.ReplaceAllString(strings.TrimSpace(why), "(a token)")
	r.events.CountAdmin(&record.Admin{Actor: cmp.Or(from, "unknown"), Action: record.LoginFailed, Subject: name, Detail: why}, known)
}

// FailedLogins returns how many logins this process has refused.
func (r *Registry) FailedLogins() uint64 { return r.failedLogins.Load() }
