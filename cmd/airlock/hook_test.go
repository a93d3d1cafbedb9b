package main

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/airlock/airlock/integration"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestHookBlocksOnAPanicAndOnASignal(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, err := range []error{
		failClosed(t.Context(), time.Minute, func(context.Context) error { panic("a bug") }),
		failClosed(ended, time.Minute, func(context.Context) error { <-t.Context().Done(); return nil }),
	} {
		if exit := (*exitError)(nil); !errors.As(err, &exit) || exit.code != 2 {
			t.Errorf("%v does not block the call", err)
		}
	}
}

func TestHookSaysThatTheAgentCanRaiseItsOwnTimeout(t *testing.T) {
	for limit, want := range map[string]bool{"timeout": true, "memory": false} {
		var said strings.Builder
		stopped := &pb.Result{Status: pb.StatusLimitExceeded, Limit: &limit, Message: "Stopped."}
		(&app{stderr: &said}).tellAgent(integration.Hook{}, stopped, time.Minute)
		if got := said.String(); !strings.Contains(got, "Stopped.") || strings.Contains(got, "allowed 1m0s") != want {
			t.Errorf("at the %s limit: %q", limit, got)
		}
	}
}

func TestAloneKeepsThePolicysText(t *testing.T) {
	const start = "# Mine.\nagent: a\n"
	for rest, want := range map[string]string{
		"approvals:\n  critical: two # Why.\n": "approvals:\n  critical: confirm # Why.\n",
		"approvals:\n    high: one\n":          "approvals:\n    critical: confirm\n    high: one\n",
		"":                                     "\napprovals:\n  critical: confirm\n",
	} {
		if got, err := withConfirm([]byte(start + rest)); string(got) != start+want {
			t.Errorf("%q became %q: %v", rest, got, err)
		}
	}
}
