//go:build linux

package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/runtimes"
	pb "github.com/airlock/airlock/proto/airlock/v1"
)

// output runs a program with a home of its own.
func (b *bench) output(dir string, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(b.ctx, 10*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + filepath.Join(b.Dir, "peer"), "LC_CTYPE=C.UTF-8"}
	out, err := cmd.CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s printed %q: %w", argv[0], out, err)
	}
	return string(out), err
}

// process times a program that is started for each command, and must print want.
func (b *bench) process(name, dir, want string, argv ...string) subject {
	return subject{name: name, do: func() (*pb.Result, error) {
		out, err := b.output(dir, argv...)
		if err == nil && out != want {
			err = fmt.Errorf("it printed %q", out)
		}
		return nil, err
	}}
}

func (b *bench) bash(label, dir, script, want string) subject {
	return b.process("bash alone, "+label, dir, want, "bash", "-c", script)
}

func (b *bench) bubblewrap(label, dir, script, want string) subject {
	return b.process("bubblewrap, "+label, dir, want, must(runtimes.Ensure(b.ctx, runtimes.Bwrap, nil)),
		"--unshare-all", "--die-with-parent", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--bind", dir, dir, "bash", "-c", script)
}

func (b *bench) runscDo(label, dir, script, want string, flags ...string) subject {
	return b.process("runsc do, "+label, dir, want, append(b.runscArgv(flags, dir), script)...)
}

// runscArgv is `runsc do` up to its script. That keeps writes in an overlay, which a harmless one in dir shows first.
func (b *bench) runscArgv(flags []string, dir string) []string {
	state := filepath.Join(b.Dir, "runsc")
	argv := []string{must(runtimes.Ensure(b.ctx, runtimes.Runsc, nil)), "--root=" + state, "--platform=systrap", "--network=none", "--ignore-cgroups"}
	if os.Geteuid() != 0 {
		argv = append(argv, "--rootless")
	}
	argv = slices.Clip(slices.Concat(argv, flags, []string{"do", "-quiet", "bash", "-c"}))
	must(b.process("runsc do", dir, "", append(argv, "touch probe")...).do())
	if _, err := os.Lstat(filepath.Join(dir, "probe")); err == nil {
		check(errors.New("runsc do wrote to the real files"))
	}
	return argv
}

// releaseRunsc removes the mount that runsc keeps in its state directory when run by root.
func (b *bench) releaseRunsc() {
	_ = syscall.Unmount(filepath.Join(b.Dir, "runsc", "null-netns"), syscall.MNT_DETACH)
}

const sandboxRuntime = "@anthropic-ai/sandbox-runtime@0.0.84"

// warmLibrary initialises the library once, and then runs each line of its input as a command.
const warmLibrary = `
import { SandboxManager } from "@anthropic-ai/sandbox-runtime";
import { execSync } from "node:child_process";
import { createInterface } from "node:readline";
process.chdir(process.argv[1]);
await SandboxManager.initialize({
  network: { allowedDomains: [], deniedDomains: [] },
  filesystem: { denyRead: [], allowWrite: ["."], denyWrite: [] },
});
for await (const command of createInterface({ input: process.stdin })) {
  const output = execSync(await SandboxManager.wrapWithSandbox(command), { encoding: "utf8" });
  SandboxManager.cleanupAfterCommand();
  console.log(JSON.stringify(output));
}
await SandboxManager.reset();
`

// sandboxRuntimeLs times `ls` under that library. Call stop when done.
func (b *bench) sandboxRuntimeLs(dir string) (peer subject, stop func()) {
	installed := filepath.Join(runtimes.CacheDir(), "tools", filepath.Base(sandboxRuntime))
	if _, err := os.Stat(filepath.Join(installed, "package-lock.json")); err != nil {
		if out, err := exec.CommandContext(b.ctx, "npm", "install", "--ignore-scripts", "--no-audit", "--prefix", installed, sandboxRuntime).CombinedOutput(); err != nil {
			check(fmt.Errorf("install %s: %w\n%s", sandboxRuntime, err, out))
		}
	}
	cmd := exec.CommandContext(b.ctx, "node", "--input-type=module", "-e", warmLibrary, dir)
	cmd.Dir, cmd.Stderr = installed, os.Stderr
	commands, replies := must(cmd.StdinPipe()), bufio.NewReader(must(cmd.StdoutPipe()))
	check(cmd.Start())
	peer = subject{name: "sandbox-runtime, warm, ls", do: func() (*pb.Result, error) {
		_, _ = fmt.Fprintln(commands, "ls") // a failure shows in the reply
		if line, err := replies.ReadString('\n'); err != nil || strings.TrimSpace(line) != fmt.Sprintf("%q", listing) {
			return nil, fmt.Errorf("it printed %q: %v", line, err)
		}
		return nil, nil
	}}
	return peer, func() { _, _ = commands.Close(), cmd.Wait() }
}
