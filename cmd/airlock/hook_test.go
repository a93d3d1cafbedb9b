package main

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	pb "github.com/airlock/airlock/proto/airlock/v1"
)

func TestHookBlocksOnAPanicAndOnASignal(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for _, err := range []error{
		failClosed(t.Context(), func() error { panic("a bug") }),
		failClosed(ended, func() error { <-t.Context().Done(); return nil }),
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
		(&app{stderr: &said}).tellAgent(stopped, runFlags{timeout: time.Minute})
		if got := said.String(); !strings.Contains(got, "Stopped.") || strings.Contains(got, "allowed 1m0s") != want {
			t.Errorf("at the %s limit: %q", limit, got)
		}
	}
}
