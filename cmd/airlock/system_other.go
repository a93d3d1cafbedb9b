//go:build !linux

package main

func checkSystem() error { return needLinux() }
