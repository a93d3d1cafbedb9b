// Command vm is "./task test:vm". From the root of a checkout, it boots stock
// Debian under QEMU with no network, and runs this package's tests inside on
// the release files.
package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/airlock/airlock/internal/runtimes"
	"github.com/airlock/airlock/internal/script"
	"github.com/airlock/airlock/internal/shell"
)

// packages are what the machine gets from Debian. None supplies one of Airlock's runtimes; Python is for the drill.
const packages = "linux-image-cloud-amd64,systemd,systemd-sysv,udev,dbus,dbus-user-session,libpam-systemd,apparmor,python3,xfsprogs,btrfs-progs"

const unit = `[Unit]
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
ExecStart=sh -c 'mount -o ro /dev/vdb /mnt && sh /mnt/start'
StandardOutput=tty
TTYPath=/dev/ttyS0
`

const passed = "The tests in the machine passed."

// files is what the machine finds in /mnt.
const files = "dist/vm"

// cpu leaves out what is slow to emulate: a fifth level of page tables, and copying byte by byte.
const cpu = "max,la57=off,erms=off"

func main() {
	suite := flag.String("suite", "bookworm", "the Debian release")
	builds := flag.Bool("build", true, "build the release files and the tests in "+files+"; false uses the last ones")
	boots := flag.Bool("boot", true, "boot the machine; false only prepares it")
	pick := flag.String("run", "", "run only the tests that match this `pattern`")
	flag.Parse()
	script.Main("vm", func() {
		ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		system := install(ctx, *suite)
		if *builds {
			build(ctx)
		}
		if *boots {
			boot(ctx, system, *pick)
		}
	})
}

func build(ctx context.Context) {
	run(ctx, "go", "run", "./deploy/internal/release", "-version=v0.0.0-test", "-quick", "-dist="+files)
	run(ctx, "go", "build", "-ldflags=-s", "-o", files, "./loadtest/demo")
	run(ctx, "go", "test", "-c", "-tags=vm", "-ldflags=-s", "-o", files, "./deploy/internal/vm", "./worker/internal/promote")
	run(ctx, "chmod", "-R", "a+rX", files)
}

// boot runs the tests in a machine whose disks keep no change.
func boot(ctx context.Context, system, pick string) {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	start := fmt.Sprintf("cd /mnt && ./vm.test -test.v -test.run=%s && echo %s\n", shell.Quote(pick), passed)
	script.Check(os.WriteFile(files+"/start", []byte(start), 0o644))
	const disk = files + ".img"
	defer func() { _ = os.Remove(disk) }()
	run(ctx, "mke2fs", "-q", "-F", "-t", "ext4", "-d", files, disk, "8G")
	var console bytes.Buffer
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", cpu, "-smp", "2", "-m", "6G",
		"-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot", "-snapshot",
		"-kernel", system+"/vmlinuz", "-initrd", system+"/initrd.img",
		"-append", "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 systemd.mask=serial-getty@ttyS0.service systemd.wants=tests.service",
		"-drive", "if=virtio,format=raw,file="+system+"/root.img", "-drive", "if=virtio,format=raw,file="+disk)
	qemu.Stdout, qemu.Stderr = io.MultiWriter(os.Stdout, &console), os.Stderr
	script.Check(qemu.Run())
	switch {
	case bytes.Contains(console.Bytes(), []byte("no tests to run")):
		script.Check(fmt.Errorf("no test matches %q", pick))
	case !bytes.Contains(console.Bytes(), []byte(passed)):
		script.Check(errors.New("the tests in the machine failed"))
	}
}

// install returns a directory of the cache with a kernel and a root disk, which it makes once for each recipe.
func install(ctx context.Context, suite string) string {
	dir := filepath.Join(runtimes.CacheDir(), fmt.Sprintf("debian-%s-%.4x", suite, sha256.Sum256([]byte(packages+unit))))
	if _, err := os.Stat(dir); err == nil {
		return dir
	}
	if os.Geteuid() != 0 {
		script.Check(errors.New("only root can make the machine's disk, with debootstrap"))
	}
	partial := dir + ".partial"
	root := partial + "/root"
	run(ctx, "rm", "-rf", "--one-file-system", partial)
	run(ctx, "debootstrap", "--variant=minbase", "--include="+packages, suite, root)
	run(ctx, "useradd", "--root", root, "--create-home", "--shell", "/bin/bash", "user")
	run(ctx, "cp", root+"/vmlinuz", root+"/initrd.img", partial)
	script.Check(os.WriteFile(root+"/etc/systemd/system/tests.service", []byte(unit), 0o644))
	run(ctx, "mke2fs", "-q", "-t", "ext4", "-d", root, partial+"/root.img", "16G")
	run(ctx, "rm", "-rf", "--one-file-system", root)
	script.Check(os.Rename(partial, dir))
	return dir
}

func run(ctx context.Context, argv ...string) {
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Run(); err != nil {
		script.Check(fmt.Errorf("%s: %w", shell.Join(argv), err))
	}
}
