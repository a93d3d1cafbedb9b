package main

import (
	"context"
	"errors"
	"testing"
	"time"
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
