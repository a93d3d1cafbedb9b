// Package chdb runs the ClickHouse engine of libchdb.so as a server.
//
// The library holds clickhouse-local, which can listen on the native and HTTP
// protocols. It runs in a copy of the current program, which importing this
// package turns into the engine before main, so that test programs work too and
// a crash of the engine takes nothing else with it.
package chdb

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"

	"github.com/creack/pty"
)

// programName, as argv[0], selects the engine.
const programName = "airlock-clickhouse"

// BootScript is to be saved as boot.sql in the working directory, beside config.xml.
// The native port opens last, so that an answer there vouches for both.
const BootScript = "SYSTEM START LISTEN HTTP; SYSTEM START LISTEN TCP;\n"

// Launch starts the engine on two loopback ports, as child.Spec describes. The
// directory data must be absolute: the engine resolves it twice when it syncs a part.
func Launch(library, data, tcpPort, httpPort string, log *os.File, start func(*exec.Cmd) error) (stop func(), err error) {
	// Unless it is interactive on a terminal, one bad login aborts the engine.
	terminal, tty, err := pty.Open()
	if err != nil {
		return nil, fmt.Errorf("open a terminal for ClickHouse (is /dev/pts mounted?): %w", err)
	}
	defer func() { _ = tty.Close() }()
	// The engine serves while it waits for the end of this second script.
	script, hold, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, terminal.Close())
	}
	defer func() { _ = script.Close() }()

	cmd := &exec.Cmd{
		Path: "/proc/self/exe",
		Args: []string{
			programName, library, "--config-file=config.xml", "--path=" + data,
			"--listen_host=127.0.0.1", "--tcp_port=" + tcpPort, "--http_port=" + httpPort,
			"--queries-file", "boot.sql", "/dev/fd/3",
			"--interactive", "--disable_suggestion", "--history_file=history",
		},
		// CLICKHOUSE_USER and its like, or a config in the user's home, would change the boot login.
		Env:   []string{"HOME=.", "TERM=dumb", "TZ=UTC", "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")},
		Stdin: tty, Stdout: log, Stderr: log,
		ExtraFiles: []*os.File{script},
	}
	stop = func() {
		_ = hold.Close()
		_, _ = terminal.WriteString("exit\n")
		_ = terminal.Close()
	}
	if err := start(cmd); err != nil {
		stop()
		return nil, err
	}
	go func() { _, _ = io.Copy(io.Discard, terminal) }()
	return stop, nil
}
