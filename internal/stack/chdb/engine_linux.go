package chdb

import (
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/ebitengine/purego"
)

// Package initialisation runs locked to the main thread, as the engine needs.
func init() {
	if len(os.Args) < 2 || os.Args[0] != programName {
		return
	}
	if err := serve(os.Args[1], append([]string{"clickhouse"}, os.Args[2:]...)); err != nil {
		_, _ = fmt.Fprintln(os.Stderr, err)
		syscall.Exit(1)
	}
	syscall.Exit(0)
}

func serve(library string, args []string) error {
	_ = os.WriteFile("/proc/self/comm", []byte("clickhouse"), 0) // for ps, which would say "exe"
	lib, err := purego.Dlopen(library, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return fmt.Errorf("load ClickHouse: %w", err)
	}
	var (
		handleSignals func(enabled int32)
		commandLine   func(argc int32, argv **byte) uintptr
		resultError   func(result uintptr) string
	)
	for name, fn := range map[string]any{
		"chdb_set_signal_handlers_enabled": &handleSignals,
		"chdb_query_cmdline":               &commandLine,
		"chdb_result_error":                &resultError,
	} {
		symbol, err := purego.Dlsym(lib, name)
		if err != nil {
			return fmt.Errorf("%s is not a libchdb that Airlock can use: %w", library, err)
		}
		purego.RegisterFunc(fn, symbol)
	}
	argv, err := syscall.SlicePtrFromStrings(args)
	if err != nil {
		return err
	}
	handleSignals(0)
	result := commandLine(int32(len(args)), &argv[0])
	runtime.KeepAlive(argv)
	if result != 0 {
		if message := resultError(result); message != "" {
			return fmt.Errorf("ClickHouse: %s", message)
		}
	}
	return nil
}
