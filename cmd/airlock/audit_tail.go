package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/airlock/airlock/internal/audit"
	"github.com/airlock/airlock/internal/routine"
	"github.com/airlock/airlock/internal/text"
)

func newAuditTailCommand(a *app) *cobra.Command {
	cmd := command("tail", "Print every event once and in order, each with a cursor",
		"airlock audit tail --follow", "airlock audit tail --json --after 1767225600000-000000000042")
	after := cmd.Flags().String("after", "", "start after the event with this `cursor` (default: with the oldest)")
	follow := cmd.Flags().BoolP("follow", "f", false, "keep printing events as they come")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		from, err := audit.ParseCursor(*after)
		if err != nil {
			return fmt.Errorf("--after: %w", err)
		}
		return a.readAudit(cmd.Context(), func(s *audit.Client) error { return a.tailAudit(cmd.Context(), s, from, *follow) })
	}
	return cmd
}

func (a *app) tailAudit(ctx context.Context, s *audit.Client, at audit.Position, follow bool) error {
	stalled := "" // what was last said about why nothing comes
	for {
		page, err := s.Tail(ctx, at)
		if page.Gap != nil {
			err = fmt.Errorf("the events up to %s are missing; if 'airlock audit verify' still says so, go on with --after %[1]s", page.Gap)
		}
		switch {
		case follow && ctx.Err() != nil:
			return nil
		case err != nil && (!follow || errors.Is(err, audit.ErrCursor) || audit.LoginRefused(err)):
			return err
		case err != nil && stalled == "":
			stalled = err.Error()
			a.note("waiting: %s", text.Line(stalled))
		case err == nil && page.Skipped:
			a.note("the events between %s and %s have expired or were lost", at, page.Events[0].Cursor)
		}
		if len(page.Events) == 0 {
			if !follow || !routine.Sleep(ctx, 500*time.Millisecond) {
				return nil
			}
			continue
		}
		if err := printEach(a, page.Events, func(e audit.Event) { a.say("%s", eventLine(e)) }); err != nil {
			return err
		}
		at, stalled = page.Next, ""
	}
}

func eventLine(e audit.Event) string {
	parts := []string{e.Cursor, e.Time.Format(time.RFC3339), e.JobID, e.Agent, e.Status, text.Clip(e.Command, 200)}
	for _, decision := range e.Approvals {
		parts = append(parts, fmt.Sprint(decision["decision"], " by ", decision["reviewer"]))
	}
	for _, finding := range e.Findings {
		parts = append(parts, fmt.Sprint("found ", finding["check"]))
	}
	if len(e.Changes) > 0 {
		parts = append(parts, text.Count(int64(len(e.Changes)), "change"))
	}
	if e.Type == audit.TypeDetails && len(e.Activity) > 0 {
		parts = append(parts, text.Count(int64(len(e.Activity)), "action"))
	}
	if e.Action != "" {
		parts = append(parts, e.Action+" "+e.Subject+" by "+e.Actor, e.Detail)
	}
	if e.Count > 1 {
		parts = append(parts, text.Count(int64(e.Count), "time"))
	}
	return text.Line(strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), "  "))
}
