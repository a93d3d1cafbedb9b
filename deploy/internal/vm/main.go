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
	"github.com/airlock/airlock/internal/shell"
)

// packages has nothing that Airlock's runtimes could come from. Python is the drill's.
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
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	system, err := install(ctx, *suite)
	if err == nil && *builds {
		err = build(ctx)
	}
	if err == nil && *boots {
		err = boot(ctx, system, *pick)
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "vm:", err)
		os.Exit(1)
	}
}

func build(ctx context.Context) error {
	return run(ctx,
		[]string{"go", "run", "./deploy/internal/release", "-version=v0.0.0-test", "-quick", "-dist=" + files},
		[]string{"go", "build", "-ldflags=-s", "-o", files, "./loadtest/demo"},
		[]string{"go", "test", "-c", "-tags=vm", "-ldflags=-s", "-o", files, "./deploy/internal/vm", "./worker/internal/promote"},
		[]string{"chmod", "-R", "a+rX", files},
	)
}

// boot runs the tests in a machine whose disks keep no change.
func boot(ctx context.Context, system, pick string) error {
	ctx, cancel := context.WithTimeout(ctx, time.Hour)
	defer cancel()
	start := fmt.Sprintf("cd /mnt && ./vm.test -test.v -test.run=%s && echo %s\n", shell.Quote(pick), passed)
	if err := os.WriteFile(files+"/start", []byte(start), 0o644); err != nil {
		return err
	}
	const disk = files + ".img"
	defer func() { _ = os.Remove(disk) }()
	if err := run(ctx, []string{"mke2fs", "-q", "-F", "-t", "ext4", "-d", files, disk, "8G"}); err != nil {
		return err
	}
	var console bytes.Buffer
	qemu := exec.CommandContext(ctx, "qemu-system-x86_64", "-accel", "tcg,thread=multi", "-cpu", cpu, "-smp", "2", "-m", "6G",
		"-nic", "none", "-display", "none", "-serial", "stdio", "-no-reboot", "-snapshot",
		"-kernel", system+"/vmlinuz", "-initrd", system+"/initrd.img",
		"-append", "root=/dev/vda rw console=ttyS0 quiet panic=-1 mitigations=off init_on_alloc=0 systemd.mask=serial-getty@ttyS0.service systemd.wants=tests.service",
		"-drive", "if=virtio,format=raw,file="+system+"/root.img", "-drive", "if=virtio,format=raw,file="+disk)
	qemu.Stdout, qemu.Stderr = io.MultiWriter(os.Stdout, &console), os.Stderr
	if err := qemu.Run(); err != nil {
		return err
	}
	switch {
	case bytes.Contains(console.Bytes(), []byte("no tests to run")):
		return fmt.Errorf("no test matches %q", pick)
	case !bytes.Contains(console.Bytes(), []byte(passed)):
		return errors.New("the tests in the machine failed")
	}
	return nil
}

// install returns a directory of the cache with a kernel and a root disk, which it makes once for each recipe.
func install(ctx context.Context, suite string) (string, error) {
	dir := filepath.Join(runtimes.CacheDir(), fmt.Sprintf("debian-%s-%.4x", suite, sha256.Sum256([]byte(packages+unit))))
	if _, err := os.Stat(dir); err == nil {
		return dir, nil
	}
	return dir, bootstrap(ctx, suite, dir)
}

func bootstrap(ctx context.Context, suite, dir string) error {
	if os.Geteuid() != 0 {
		return errors.New("only root can make the machine's disk, with debootstrap")
	}
	partial := dir + ".partial"
	root := partial + "/root"
	if err := run(ctx,
		[]string{"rm", "-rf", "--one-file-system", partial},
		[]string{"debootstrap", "--variant=minbase", "--include=" + packages, suite, root},
		[]string{"useradd", "--root", root, "--create-home", "--shell", "/bin/bash", "user"},
		[]string{"cp", root + "/vmlinuz", root + "/initrd.img", partial},
	); err != nil {
		return err
	}
	if err := os.WriteFile(root+"/etc/systemd/system/tests.service", []byte(unit), 0o644); err != nil {
		return err
	}
	if err := run(ctx,
		[]string{"mke2fs", "-q", "-t", "ext4", "-d", root, partial + "/root.img", "16G"},
		[]string{"rm", "-rf", "--one-file-system", root},
	); err != nil {
		return err
	}
	return os.Rename(partial, dir)
}

// run runs programs in turn, until one fails.
func run(ctx context.Context, commands ...[]string) error {
	for _, argv := range commands {
		cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
		cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
		if err := cmd.Run(); err != nil {
			return fmt.Errorf("%s: %w", shell.Join(argv), err)
		}
	}
	return nil
}
