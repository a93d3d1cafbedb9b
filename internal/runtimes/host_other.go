//go:build !linux

package runtimes

// CheckHost says that sandboxes need Linux.
func CheckHost(...Name) error { return NeedLinux() }
