package audit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/airlock/airlock/internal/bus"
	"github.com/airlock/airlock/internal/config"
	"github.com/airlock/airlock/internal/joblog"
	"github.com/airlock/airlock/internal/record"
)

// catchUpPatience is how long a command waits for the monitors to write the latest events.
const catchUpPatience = 3 * time.Second

// Client is a command's connection to the audit and, where it can be reached, to the event log.
type Client struct {
	*Store
	// HTTPURL is the address for Parquet.
	HTTPURL string

	warn func(format string, args ...any)
	// bus and feed are nil without the services' own login to NATS, or while NATS is down.
	bus  *bus.Bus
	feed *Feed
}

// Use runs f with the login in url, once the audit has had a moment to catch up. warn gets the problems that stop nothing.
func Use(ctx context.Context, cfg *config.Config, url string, warn func(string, ...any), f func(*Client) error) error {
	store, err := Open(url, cfg.ClickHouse.ChainKey)
	if err != nil {
		return err
	}
	defer store.Close()
	if err := store.Ping(ctx); err != nil {
		return fmt.Errorf("%w; check the login, and that ClickHouse runs", err)
	}
	schema, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	if err := store.AwaitSchema(schema); err != nil {
		return err
	}
	c := &Client{Store: store, HTTPURL: cfg.ClickHouse.HTTPURL, warn: warn}
	if cfg.NATS.CorePassword == "" {
		return f(c)
	}
	if b, err := bus.Connect(cfg, nil, slog.New(slog.DiscardHandler)); err == nil { // the audit can be read without NATS
		defer b.Close()
		c.bus = b
		wait, cancel := context.WithTimeout(ctx, catchUpPatience)
		defer cancel()
		if c.feed, err = OpenFeed(wait, b.CoreJS); err == nil {
			err = c.feed.CatchUp(wait)
		}
		if err != nil {
			warn("the latest events may be missing: %v", cmp.Or(ctx.Err(), err))
		}
	}
	return f(c)
}

// Verify is Store.Verify up to where the monitors have written, if that is known.
func (c *Client) Verify(ctx context.Context) (*Verification, error) {
	if c.feed == nil {
		return c.Store.Verify(ctx, nil)
	}
	written, err := c.feed.Written(ctx)
	if err != nil {
		return nil, err
	}
	return c.Store.Verify(ctx, &written)
}

// Backup is Store.Backup, on record.
func (c *Client) Backup(ctx context.Context, name string) error {
	return c.recorded(ctx, record.AuditBackup, name, func() error { return c.Store.Backup(ctx, name) })
}

// Restore is Store.Restore, on record. It then has the monitors write again all that the event log still holds.
func (c *Client) Restore(ctx context.Context, name string) error {
	return c.recorded(ctx, record.AuditRestore, name, func() error {
		if c.feed == nil {
			return errors.New("restoring needs the event log, for what happened after the backup; check that NATS runs")
		}
		if err := c.Store.Restore(ctx, name); err != nil {
			return err
		}
		if err := c.feed.Rewind(ctx); err != nil {
			return err
		}
		wait, cancel := context.WithTimeout(ctx, time.Minute)
		defer cancel()
		if err := c.feed.CatchUp(wait); err != nil {
			c.warn("the monitors are still writing what came after the backup: %v", err)
		}
		return nil
	})
}

// recorded runs f even if its action cannot be recorded: a backup matters most when NATS is in trouble.
func (c *Client) recorded(ctx context.Context, action, name string, f func() error) error {
	if err := c.record(ctx, &record.Admin{Action: action, Subject: name}); err != nil {
		c.warn("warning: this is not on record: %v", err)
		return f()
	}
	err := f()
	if err != nil {
		_ = c.record(context.WithoutCancel(ctx), &record.Admin{Action: action + "_failed", Subject: name, Detail: err.Error()}) // the first error is reported
	}
	return err
}

// record puts an admin event in the event log, and waits briefly for the audit to have it, so that a backup has it whole.
func (c *Client) record(ctx context.Context, event *record.Admin) error {
	if c.feed == nil {
		return errors.New("the event log cannot be reached")
	}
	log, err := joblog.Open(ctx, c.bus, slog.New(slog.DiscardHandler))
	if err != nil {
		return err
	}
	if err := log.RecordAdmin(ctx, event); err != nil {
		return err
	}
	wait, cancel := context.WithTimeout(ctx, catchUpPatience)
	defer cancel()
	_ = c.feed.CatchUp(wait) // the event is safe in the log
	return nil
}
