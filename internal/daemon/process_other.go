//go:build !linux

package daemon

import (
	"errors"
	"net"
)

func keepDescriptors() {}

func peer(net.Conn) (int, error) { return 0, errors.New("the stack runs only on Linux") }
