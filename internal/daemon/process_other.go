//go:build !linux

package daemon

import (
	"context"
	"errors"
	"net"
)

// EnterScope does nothing, since there is no systemd.
func EnterScope(context.Context) error { return nil }

func keepDescriptors() {}

func peer(net.Conn) (int, error) { return 0, errors.New("the stack runs only on Linux") }
