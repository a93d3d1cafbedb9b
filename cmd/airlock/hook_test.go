package main

import (
	"context"
	"errors"
	"testing"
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
