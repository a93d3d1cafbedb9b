//go:build !linux

package child

import "syscall"

// tiedToParent only lets the client build: the stack refuses to start here.
func tiedToParent() *syscall.SysProcAttr { return nil }
